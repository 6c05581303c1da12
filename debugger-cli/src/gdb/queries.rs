//! The packets that only ask.

use super::server::{Refusal, Reply, Server, malformed};
use super::wire::{MAX_PACKET, numbers, unhex};
use crate::text;
use retake_debugger::Error;
use std::fmt::Write;

const FEATURES: &str = "QStartNoAckMode+;QPassSignals+;swbreak+;hwbreak+;vContSupported+;ConditionalBreakpoints+;\
    ReverseContinue+;ReverseStep+;qXfer:features:read+;qXfer:auxv:read+;qXfer:exec-file:read+;\
    qXfer:libraries-svr4:read+;qXfer:threads:read+;qXfer:siginfo:read+";

fn xml_text(bytes: &[u8]) -> String {
    let entities = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;")];
    entities.iter().fold(text::escaped(bytes), |text, (plain, entity)| text.replace(plain, entity))
}

impl Server<'_, '_> {
    pub(super) fn query(&mut self, name: &str, rest: &str) -> Result<Reply, Refusal> {
        Ok(match name {
            "qSupported" => {
                self.is_multiprocess = rest.split(';').any(|feature| feature == "multiprocess+");
                let multiprocess = if self.is_multiprocess { ";multiprocess+" } else { "" };
                format!("PacketSize={MAX_PACKET:x};{FEATURES}{multiprocess}").into()
            }
            "qAttached" => "0".into(),
            "qC" => format!("QC{}", self.thread_id(self.general)).into(),
            "qfThreadInfo" => {
                let threads = self.threads()?;
                format!(
                    "m{}",
                    threads
                        .iter()
                        .map(|it| self.thread_id(it.task.id))
                        .collect::<Vec<_>>()
                        .join(",")
                )
                .into()
            }
            "qsThreadInfo" => "l".into(),
            "qSymbol" => "OK".into(),
            "qGetTLSAddr" => {
                let (thread, place) = rest.split_once(',').ok_or_else(malformed)?;
                let [offset, link_map] = numbers(place).ok_or_else(malformed)?;
                let task = self.find_thread(thread)?.unwrap_or(self.general);
                let library =
                    self.debugger.libraries()?.into_iter().find(|it| it.link_map == link_map);
                let image = library
                    .map(|it| it.image)
                    .or(self.debugger.executable()?)
                    .ok_or_else(malformed)?;
                let base = self.debugger.thread_local_base(task, image.bias)?;
                format!("{:x}", base.ok_or(Refusal::Number(libc::ENOENT))?.wrapping_add(offset))
                    .into()
            }
            "qXfer" => self.transfer(rest)?,
            "qRcmd" => self.monitor(&unhex(rest).ok_or_else(malformed)?),
            _ => "".into(),
        })
    }

    fn transfer(&mut self, request: &str) -> Result<Reply, Refusal> {
        let [object, "read", annex, part] = request.split(':').collect::<Vec<_>>()[..] else {
            return if request.contains(":write:") { Ok("".into()) } else { Err(malformed()) };
        };
        let [offset, length] = numbers(part).ok_or_else(malformed)?;
        let whole: Vec<u8> = match object {
            "features" if annex == "target.xml" => self.layout.description().into(),
            "features" => return Err(malformed()),
            "auxv" => {
                let pairs = self.debugger.timeline.auxiliary_vector().iter().chain(&[(0, 0)]);
                pairs
                    .flat_map(|(key, value)| [key, value])
                    .flat_map(|word| word.to_le_bytes())
                    .collect()
            }
            "exec-file" => {
                self.debugger.executable()?.ok_or(Refusal::Number(libc::ENOENT))?.file.path
            }
            "libraries-svr4" => self.library_list()?.into(),
            "threads" => self.thread_list()?.into(),
            "siginfo" => {
                self.debugger.state(self.general)?.signal.ok_or(Refusal::Number(libc::ENOENT))?
            }
            _ => return Ok("".into()),
        };
        let rest = whole.get(offset as usize..).unwrap_or_default();
        let part = &rest[..rest.len().min(length as usize).min(MAX_PACKET / 2 - 16)];
        Ok([if part.len() < rest.len() { b"m" } else { b"l" }, part].concat().into())
    }

    fn library_list(&mut self) -> Result<String, Error> {
        if let Some(sysroot) = &self.sysroot {
            sysroot.update(self.debugger, &mut self.linked)?;
        }
        let libraries = self.debugger.libraries()?;
        let main = libraries
            .first()
            .map_or(String::new(), |it| format!(r#" main-lm="{:#x}""#, it.link_map));
        let mut xml = format!(r#"<library-list-svr4 version="1.0"{main}>"#);
        // gdb would open any other name outside the sysroot.
        let is_inside = |path: &[u8]| {
            path == b"[vdso]" || self.sysroot.as_ref().is_none_or(|it| it.path_of(path).is_some())
        };
        for library in libraries.iter().skip(1).filter(|it| is_inside(&it.image.file.path)) {
            let _ = write!(
                xml,
                r#"<library name="{}" lm="{:#x}" l_addr="{:#x}" l_ld="{:#x}" lmid="0x0"/>"#,
                xml_text(&library.image.file.path),
                library.link_map,
                library.image.bias,
                library.dynamic_section
            );
        }
        Ok(xml + "</library-list-svr4>")
    }

    fn thread_list(&mut self) -> Result<String, Error> {
        let mut xml = String::from("<threads>");
        for thread in self.threads()? {
            let _ = write!(
                xml,
                r#"<thread id="{}" name="{}"/>"#,
                self.thread_id(thread.task.id),
                xml_text(&thread.name)
            );
        }
        Ok(xml + "</threads>")
    }
}
