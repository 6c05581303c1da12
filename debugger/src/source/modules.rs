//! The symbols of the files that are mapped, now or at any time.

use super::Session;
use crate::{Error, Image};
use retake_symbols::{Loaded, Module, Program, Role, SourceMap};
use retake_trace_format::index::Hash;
use retake_trace_format::{Range, Trace};
use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

/// Whether it brings its own, so that the checkout here does not matter.
pub fn has_sources(trace: &Trace) -> bool {
    trace.attachments().iter().any(|it| Role::named(&it.kind) == Some(Role::Source))
}

/// `map`, with the debug files and sources that travel with `trace`.
pub fn with_attachments(map: &SourceMap, trace: &Trace) -> SourceMap {
    let mut map = map.clone();
    for attachment in trace.attachments() {
        if let Some(role) = Role::named(&attachment.kind) {
            let named = OsStr::from_bytes(&attachment.path).into();
            map.copies.add(role, &attachment.key, named, trace.attachment_path(attachment));
        }
    }
    map
}

pub struct Modules {
    map: Rc<SourceMap>,
    opened: HashMap<Hash, Option<Rc<Module>>>,
    warnings: Vec<String>,
    /// Those of the current address space, once they have been asked for.
    pub layers: Option<Rc<[Program]>>,
}

impl Modules {
    pub fn new(map: Rc<SourceMap>) -> Self {
        let (opened, warnings, layers) = Default::default();
        Self { map, opened, warnings, layers }
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        let of_modules = self.opened.values().flatten().flat_map(|it| it.take_warnings());
        self.warnings.drain(..).chain(of_modules).collect()
    }

    fn load(&mut self, trace: &Trace, image: &Image) -> Option<Loaded> {
        let path = Path::new(OsStr::from_bytes(&image.file.path));
        let module = self.opened.entry(image.file.hash).or_insert_with(|| {
            let file = trace.open_file(image.file.id).map_err(|it| it.to_string());
            file.and_then(|file| Module::open(file, path, &self.map).map_err(|it| it.to_string()))
                .map_err(|why| {
                    self.warnings.push(format!("{} has no symbols: {why}", path.display()))
                })
                .ok()
        });
        Some(Loaded { module: module.clone()?, bias: image.bias })
    }
}

impl Session<'_> {
    /// What is mapped at this moment.
    pub fn program(&mut self) -> Result<Rc<Program>, Error> {
        if let Some(program) = &self.present.program {
            return Ok(Rc::clone(program));
        }
        let images = self.debugger.images()?;
        let modules = self.load(images).into_iter().map(|(loaded, _)| loaded).collect();
        Ok(Rc::clone(self.present.program.insert(Rc::new(Program { modules }))))
    }

    /// Everything that this address space ever maps, so that no breakpoint has to wait for its
    /// library. There is more than one program only if libraries take one another's place.
    pub fn programs_of_all_time(&mut self) -> Result<Rc<[Program]>, Error> {
        if let Some(layers) = &self.modules.layers {
            return Ok(Rc::clone(layers));
        }
        let images = self.debugger.images_of_all_time()?;
        let mut layers: Vec<(Program, Vec<Range>)> = Vec::new();
        for (loaded, extent) in self.load(images) {
            let has_room =
                |(_, taken): &(_, Vec<Range>)| !taken.iter().any(|it| it.overlaps(extent));
            let index = layers.iter().position(has_room).unwrap_or(layers.len());
            layers.resize_with(layers.len().max(index + 1), Default::default);
            layers[index].0.modules.push(loaded);
            layers[index].1.push(extent);
        }
        Ok(Rc::clone(self.modules.layers.insert(layers.into_iter().map(|it| it.0).collect())))
    }

    /// With the executable first.
    fn load(&mut self, mut images: Vec<Image>) -> Vec<(Loaded, Range)> {
        let entry = self.debugger.auxiliary_value(libc::AT_ENTRY).unwrap_or(0);
        images.sort_by_key(|image| !image.contains(entry));
        let trace = self.debugger.trace();
        let load = |image: &Image| Some((self.modules.load(trace, image)?, image.extent()));
        images.iter().filter_map(load).collect()
    }
}
