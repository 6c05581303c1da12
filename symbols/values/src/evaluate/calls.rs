//! Calls: finding the function that is meant, and passing its arguments.

use super::Evaluator;
use super::parts::MAX_INDIRECTIONS;
use crate::abi::{self, Class, Passing};
use crate::syntax::Expression;
use crate::types::{Kind, Origin, Signature, Type};
use crate::value::integer_from;
use crate::{Error, Result, Value};
use retake_symbols::Category;
use retake_symbols::gimli::{self, Operation};
use retake_trace_format::Gpr;

const INTEGER_REGISTERS: usize = 6;
const FLOAT_REGISTERS: usize = 8;

impl Evaluator<'_, '_> {
    /// `assumed` is the result's type if the function has no debug information.
    pub(super) fn call(
        &mut self,
        function: &Expression,
        arguments: &[Expression],
        assumed: Option<&Type>,
    ) -> Result<Value> {
        let mut arguments =
            arguments.iter().map(|argument| self.value(argument)).collect::<Result<Vec<_>>>()?;
        let function = match function {
            Expression::Dollar(name)
                if let Some(result) = self.convenience_function(name, &arguments)? =>
            {
                return Ok(result);
            }
            Expression::Name(name)
                if let Some(result) = self.string_function(name, &arguments)? =>
            {
                return Ok(result);
            }
            Expression::Member(object, name) => {
                let object = self.value(object)?;
                if let Some(result) = self.known_method(&object, name, &arguments)? {
                    return Ok(result);
                }
                match self.method(&object, name, &mut arguments)? {
                    Some(method) => method,
                    None => self.member(&object, name).map_err(|_| no_method(name))?,
                }
            }
            Expression::Name(name)
                if let Some(function) = self.overloaded(name, &mut arguments)? =>
            {
                function
            }
            _ => self.value(function)?,
        };
        self.invoke(&function, &arguments, assumed)
    }

    /// Finds a method, and puts the object first among the arguments if it takes one.
    fn method(
        &mut self,
        object: &Value,
        name: &str,
        arguments: &mut Vec<Value>,
    ) -> Result<Option<Value>> {
        let mut object = object.clone();
        for _ in 0..MAX_INDIRECTIONS {
            let declares = |ty: &Type| {
                ty.methods().iter().any(|method| method.die.name().as_deref() == Some(name))
            };
            if declares(&object.ty) {
                return self.method_of(&object, name, arguments).map(Some);
            }
            let base = object
                .ty
                .search(|member| member.is_base, |member| member.is_base && declares(&member.ty));
            object = match base {
                Some(path) => self.context.along(&object, &path)?,
                None => match self.context.inside(&object)? {
                    Some(inner) => inner,
                    None => break,
                },
            };
        }
        Ok(None)
    }

    fn method_of(
        &mut self,
        object: &Value,
        name: &str,
        arguments: &mut Vec<Value>,
    ) -> Result<Value> {
        let mut methods = object.ty.methods();
        methods.retain(|method| method.die.name().as_deref() == Some(name));
        let takes_object = |method: &Origin| {
            object.ty.is_rust()
                || method.die.children().iter().any(|child| child.flag(gimli::DW_AT_artificial))
        };
        let method = best_of(methods, arguments, |method| takes_object(method).into())
            .ok_or_else(|| no_overload(name))?;
        let ty = method.as_type();
        if takes_object(&method) {
            let is_by_value = ty
                .signature()
                .and_then(|signature| signature.parameters.first())
                .is_some_and(|first| !first.is_pointer());
            arguments.insert(
                0,
                match object.address {
                    _ if is_by_value => object.clone(),
                    Some(address) => Value::from_integer(object.ty.pointer(), address.into()),
                    None => fail!("A method can be called only on an object in memory."),
                },
            );
        }
        let slot = method.die.attribute(gimli::DW_AT_vtable_elem_location).and_then(|slot| {
            slot.exprloc_value()?.operations(method.die.unit().encoding()).next().ok()?
        });
        let entry = match (slot, object.address) {
            _ if self.is_dry => 0,
            (Some(Operation::UnsignedConstant { value: slot }), Some(address)) => {
                let table = self.context.word_at(address)?;
                self.context.word_at(table.wrapping_add(slot.wrapping_mul(8)))?
            }
            _ => self.context.entry_of(&method.die, 0).ok_or_else(|| no_method(name))?,
        };
        Ok(Value::at(ty, entry))
    }

    /// A method of `this`, or the C++ overload that suits the arguments best.
    fn overloaded(&mut self, name: &str, arguments: &mut Vec<Value>) -> Result<Option<Value>> {
        if !matches!(self.context.language(), retake_symbols::Language::Cpp)
            || self.context.is_local(name)
        {
            return Ok(None);
        }
        if let Some(this) = self.context.local("this") {
            let this = self.variable(&this);
            if this.is_available()
                && let Some(method) = self.method(&this, name, arguments)?
            {
                return Ok(Some(method));
            }
        }
        let found = self.context.ranked(Category::Function, name);
        let best_name = found.first().and_then(|(die, _)| die.qualified_name());
        let entry_of = |origin: &Origin| {
            let (die, bias) = found.iter().find(|(die, _)| *die == origin.die)?;
            self.context
                .entry_of(die, *bias)
                .filter(|entry| self.context.has_true_signature(die, *entry))
        };
        let origins = found.iter().map(|(die, _)| Origin::new(die.clone(), self.context.program));
        let callable = origins.filter(|origin| {
            origin.die.qualified_name() == best_name && entry_of(origin).is_some()
        });
        Ok(best_of(callable.collect(), arguments, |_| 0)
            .and_then(|best| Some(Value::at(best.as_type(), entry_of(&best)?))))
    }

    fn invoke(
        &mut self,
        function: &Value,
        arguments: &[Value],
        assumed: Option<&Type>,
    ) -> Result<Value> {
        let pointer = self.scalar(function).ok();
        let callee = pointer.as_ref().and_then(|pointer| {
            Some((pointer, pointer.ty.pointee().filter(|ty| ty.is_function())?))
        });
        let Some((pointer, ty)) = callee else { fail!("A `{}' cannot be called.", function.ty) };
        let unknown;
        let signature = match (ty.signature(), assumed) {
            (Some(signature), _) => signature,
            (None, Some(result)) => {
                unknown = Signature {
                    result: result.clone(),
                    parameters: Vec::new(),
                    is_variadic: true,
                    is_prototyped: false,
                };
                &unknown
            }
            (None, None) => fail!(
                "The function has unknown return type; cast the call to its declared return type"
            ),
        };
        if self.is_dry {
            return Ok(Value::at(signature.result.clone(), 0));
        }
        match arguments.len().cmp(&signature.parameters.len()) {
            std::cmp::Ordering::Less => fail!("Too few arguments in function call."),
            std::cmp::Ordering::Greater if !signature.is_variadic => {
                fail!("Too many arguments in function call.")
            }
            _ => {}
        }
        let (mut integers, mut floats) = (Vec::new(), Vec::new());
        let result = &signature.result;
        match abi::passing(result) {
            Passing::Memory if result.size()? <= crate::value::MAX_HELD => {
                integers.push(self.placed(&vec![0; result.size()? as usize])?);
            }
            Passing::Registers(_) => {}
            _ => fail!(
                "The function cannot be called: it is not certain how it returns a `{result}'."
            ),
        }
        for (index, argument) in arguments.iter().enumerate() {
            let argument = self.argument(argument, signature.parameters.get(index))?;
            self.pass(&argument, &mut integers, &mut floats)?;
        }
        let mut entry = self.context.word_of(pointer)?;
        if self.context.program.is_resolver(entry) {
            let frame = self.context.target.call(entry, &[], &[]).map_err(Error::new)?;
            entry = frame.gpr[Gpr::Rax as usize].unwrap_or(0);
        }
        let frame = self.context.target.call(entry, &integers, &floats).map_err(Error::new)?;
        let value = abi::result_in(&frame, result).unwrap_or_else(Value::void);
        Ok(self.context.detach(&value))
    }

    fn placed(&mut self, bytes: &[u8]) -> Result<u64> {
        self.context.target.allocate(bytes).map_err(Error::new)
    }

    /// Converts it as the parameter asks, or by C's default promotions.
    fn argument(&mut self, argument: &Value, parameter: Option<&Type>) -> Result<Value> {
        let mut argument = self.context.referent(argument)?;
        let is_array = matches!(argument.ty.shape(), Kind::Array { .. });
        let referent = parameter.filter(|ty| ty.is_reference()).and_then(Type::pointee);
        if let Some(referent) = referent.filter(|ty| ty.is_scalar() && argument.address.is_none()) {
            argument = self.cast(&argument, referent)?;
        }
        if (is_array || referent.is_some()) && argument.address.is_none() {
            let bytes = self.context.bytes_of(&argument)?;
            argument.address = Some(self.placed(&bytes)?);
        }
        match (parameter, referent) {
            (Some(parameter), Some(referent)) => {
                if referent.is_record()
                    && !referent.is_same_record(&argument.ty)
                    && argument.ty.path_to_base(referent).is_none()
                {
                    fail!("A `{}' cannot be passed as a `{parameter}'.", argument.ty);
                }
                Ok(Value::pointer(self.cast(&argument, parameter)?.address.unwrap_or(0)))
            }
            (Some(parameter), _) if parameter.name() == Some("&str") && is_array => {
                let words = [argument.address.unwrap_or(0), argument.ty.size()?.saturating_sub(1)];
                Ok(Value::from_bytes(parameter.clone(), words.map(u64::to_le_bytes).concat()))
            }
            (Some(parameter), _)
                if parameter.is_record() && !parameter.is_same_record(&argument.ty) =>
            {
                fail!("A `{}' cannot be passed as a `{parameter}'.", argument.ty)
            }
            (Some(parameter), _) => self.cast(&argument, parameter),
            (None, _) if argument.ty.is_float() => self.cast(&argument, &Type::float(8, false)),
            (None, _) if argument.ty.is_record() => Ok(argument),
            (None, _) => self.scalar(&argument),
        }
    }

    fn pass(
        &mut self,
        argument: &Value,
        integers: &mut Vec<u64>,
        floats: &mut Vec<u128>,
    ) -> Result<()> {
        let classes = match abi::passing(&argument.ty) {
            Passing::Registers(classes) if !classes.contains(&Class::X87) => classes,
            _ => fail!(
                "A call can pass only what fits in registers, and a `{}' does not.",
                argument.ty
            ),
        };
        let bytes = match argument.ty.is_integral() {
            true => self.context.integer_of(argument)?.to_le_bytes().into(),
            false => self.context.bytes_of(argument)?,
        };
        for (class, word) in
            classes.iter().zip(bytes.chunks(8).map(|word| integer_from(word) as u64))
        {
            match (class, floats.last_mut()) {
                (Class::Integer, _) => integers.push(word),
                (Class::VectorUp, Some(low)) => *low |= u128::from(word) << 64,
                (Class::Vector, _) => floats.push(word.into()),
                _ => {}
            }
        }
        // Further integers go on the stack in their order, but anything else would have to move there whole.
        if floats.len() > FLOAT_REGISTERS
            || (classes.len() > 1
                && classes.contains(&Class::Integer)
                && integers.len() > INTEGER_REGISTERS)
        {
            fail!(
                "The call has too many arguments: only integers and pointers can be passed on the stack."
            );
        }
        Ok(())
    }
}

fn no_method(name: &str) -> Error {
    Error::new(format!(
        "Cannot call {name}: there is no such method, or it was inlined everywhere."
    ))
}

fn no_overload(name: &str) -> Error {
    Error::new(format!("No overload of {name} takes these arguments."))
}

/// The function whose parameters, after the `hidden` first ones, are most like the arguments.
fn best_of(
    functions: Vec<Origin>,
    arguments: &[Value],
    hidden: impl Fn(&Origin) -> usize,
) -> Option<Origin> {
    let distance = |parameter: &Type, argument: &Type| {
        let [parameter, argument] = [parameter, argument]
            .map(|ty| ty.pointee().filter(|_| ty.is_reference()).unwrap_or(ty).bare());
        let is_address = |ty: &Type| ty.is_pointer() || matches!(ty.shape(), Kind::Array { .. });
        let family = |ty: &Type| (ty.is_float(), ty.is_record(), is_address(ty));
        match parameter.to_string() == argument.to_string() {
            true => 0,
            false if family(parameter) == family(argument) => 1,
            false => 100,
        }
    };
    let scored = functions.into_iter().filter_map(|function| {
        let ty = function.as_type();
        let signature = ty.signature()?;
        let parameters = signature.parameters.get(hidden(&function)..)?;
        let fits = parameters.len() == arguments.len()
            || (signature.is_variadic && parameters.len() < arguments.len());
        let score: u32 = parameters
            .iter()
            .zip(arguments)
            .map(|(parameter, argument)| distance(parameter, &argument.ty))
            .sum();
        fits.then_some((score, function))
    });
    scored.min_by_key(|(score, _)| *score).map(|(_, function)| function)
}
