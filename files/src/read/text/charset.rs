//! From bytes to text: UTF-8, or what a byte-order mark or `--encoding` says.

use std::io::{self, BufReader, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::read::source::{Format, Source};
use crate::{Error, Result};

/// In UTF-8. What was malformed is as the file has it, or else a replacement character.
pub(super) type Stream = BufReader<Box<dyn Read + Send>>;

#[derive(Clone, Copy)]
pub(super) struct Charset(&'static Encoding);

impl Charset {
    pub fn open(
        source: &Source,
        given: Option<&'static Encoding>,
        counted: bool,
    ) -> io::Result<(Self, Stream)> {
        let marked = Encoding::for_bom(&source.start(3)?).map(|(encoding, _)| encoding);
        let encoding = marked.or(given.filter(|_| source.format != Format::Sheet)).unwrap_or(UTF_8);
        let decoder = (DecodeReaderBytesBuilder::new())
            .encoding(Some(encoding).filter(|&it| it != UTF_8))
            .utf8_passthru(true)
            .strip_bom(true)
            .build(source.stream(counted)?);
        Ok((Self(encoding), BufReader::with_capacity(256 << 10, Box::new(decoder))))
    }

    /// A failure is of the whole file, whose other rows may be misread without a sign.
    pub fn text(self, bytes: &[u8], line: u64) -> Result<&str> {
        let is_whole = |text: &&str| self.0 == UTF_8 || !text.contains(char::REPLACEMENT_CHARACTER);
        str::from_utf8(bytes).ok().filter(is_whole).ok_or_else(|| {
            Error::invalid(format!(
                "line {line} is not {}: give option `encoding`. For Excel's CSV it is likely windows-1252, or windows-1250 in Central Europe",
                self.0.name()
            ))
        })
    }
}
