//! Opens a CSV file as it was saved, and finds its header.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read, Seek};
use std::path::Path;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::UTF_8;
use encoding_rs_io::DecodeReaderBytesBuilder;
use tidemill_model::{Error, Result};

use super::tokens::{Field, Records};

const SAMPLE_BYTES: usize = 16 << 10;
const DELIMITERS: &[u8] = b",;\t|";

pub(super) struct Sheet {
    pub names: Vec<String>,
    pub records: Records<Box<dyn Read>>,
    /// It is UTF-8 with commas, and starts with its header.
    pub is_plain: bool,
    /// Where every field is quoted, `""` is the only way to leave a number out.
    quotes_all: bool,
}

/// The file's text in UTF-8, and whether it was saved so.
fn decoded(path: &Path) -> Result<(impl Read + use<>, bool)> {
    let mut file = BufReader::with_capacity(SAMPLE_BYTES, File::open(path)?);
    // Only what is not ASCII tells encodings apart, and that may come late.
    let (mut detector, mut chunks) = (EncodingDetector::new(Iso2022JpDetection::Deny), 0);
    while chunks < 2 && !file.fill_buf()?.is_empty() {
        chunks += usize::from(detector.feed(file.buffer(), false));
        file.consume(SAMPLE_BYTES);
    }
    let (encoding, mut file) = (detector.guess(None, Utf8Detection::Allow), file.into_inner());
    file.rewind()?;
    // UTF-8 passes as it is, so that a broken byte is an error and not a replacement character.
    let mut decoder = DecodeReaderBytesBuilder::new();
    let text = decoder
        .encoding(Some(encoding).filter(|it| *it != UTF_8))
        .utf8_passthru(true)
        .bom_override(true)
        .strip_bom(true)
        .build(file);
    Ok((text, encoding == UTF_8))
}

impl Sheet {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let ((mut text, is_utf8), mut sample) = (decoded(path)?, Vec::new());
        text.by_ref().take(SAMPLE_BYTES as u64).read_to_end(&mut sample)?;
        let whole_lines =
            memchr::memrchr(b'\n', &sample).filter(|_| sample.len() == SAMPLE_BYTES).unwrap_or(sample.len());
        let sniffed =
            csv_nose::Sniffer::new().quote(csv_nose::Quote::Some(b'"')).sniff_bytes(&sample[..whole_lines]).ok();
        let sniffed = sniffed.filter(|it| DELIMITERS.contains(&it.dialect.delimiter));
        let (delimiter, width) = sniffed.map_or((b',', 0), |it| (it.dialect.delimiter, it.num_fields));
        let mut records = Records::new(Box::new(Cursor::new(sample).chain(text)) as Box<dyn Read>, delimiter);
        loop {
            if !records.advance()? {
                return Ok(Self { names: Vec::new(), records, is_plain: true, quotes_all: false });
            }
            let (count, filled) =
                (records.fields().len(), records.fields().filter(|it| !it.text.trim_ascii().is_empty()).count());
            let is_title = width > 1 && filled <= 1 && (count < width || count > 2);
            if !records.is_blank() && !is_title {
                break;
            }
        }
        let quotes_all = records.fields().all(|field| field.is_quoted);
        let is_plain = is_utf8 && delimiter == b',' && records.line == 1;
        Ok(Self { names: names(records.fields()), records, is_plain, quotes_all })
    }

    /// Moves to the next row, if there is one.
    #[inline]
    pub(super) fn advance(&mut self) -> Result<bool> {
        while self.records.advance()? {
            match self.records.fields().len() {
                // In a file of one column, a blank line is a NULL.
                count if count == self.names.len() => return Ok(true),
                _ if self.records.is_blank() => {}
                count => {
                    let message = format!(
                        "line {}: {count} fields, where the header has {}",
                        self.records.line,
                        self.names.len()
                    );
                    return Err(Error::invalid(message)
                        .remedy("correct that line; a field that holds the separator needs quotes"));
                }
            }
        }
        Ok(false)
    }

    /// A field's text, unless it stands for NULL.
    #[inline]
    pub(super) fn value<'a>(&self, field: &Field<'a>, is_text: bool) -> Option<&'a [u8]> {
        (!field.text.is_empty() || field.is_quoted && (is_text || !self.quotes_all)).then_some(field.text)
    }
}

/// A blank name becomes `column_N`, and a repeated one gets a number.
fn names<'a>(header: impl Iterator<Item = Field<'a>>) -> Vec<String> {
    let given = |(field, place): (Field, usize)| match String::from_utf8_lossy(field.text) {
        name if name.trim().is_empty() => format!("column_{place}"),
        name if field.is_quoted => name.into(),
        name => name.trim().into(),
    };
    let given: Vec<_> = header.zip(1..).map(given).collect();
    let (mut taken, mut first): (HashSet<_>, HashSet<_>) = (given.iter().cloned().collect(), HashSet::new());
    let unique = |(name, place): (&String, usize)| match first.insert(name.clone()) {
        true => name.clone(),
        false => (2..4)
            .chain(place..)
            .map(|number| format!("{name}_{number}"))
            .find(|name| taken.insert(name.clone()))
            .unwrap_or_default(),
    };
    given.iter().zip(1..).map(unique).collect()
}
