//! Reading CSV.
//!
//! The `csv` crate copies every field and accepts broken quoting in silence. This reader gives offsets into
//! the block, and reports a row whose quotes or width are wrong.

use std::ops::Range;

use anyhow::{Result, bail};
use bstr::ByteSlice;
use memchr::{memchr, memchr_iter, memchr2};

use super::columns::{Delimiter, looks_like_formula};
use crate::abi::Span;
use crate::scan::after_line_end;
use crate::{Framing, InputFormat, Records, Setup, scan};

/// How many rows may hold the header, when titles stand above it.
const HEADER_ROWS: usize = 20;

/// CSV, with a header in each file. Quoted fields may hold delimiters and line ends.
///
/// The header is the first row that has the columns which the logic asked for, in any case and order. Its
/// delimiter is the file's: a comma, semicolon, tab or bar. `csv.delimiter`, `csv.header=false` and
/// `csv.skip.rows` say otherwise. A row of another width is a bad row, and a blank one is no record.
#[derive(Default)]
pub struct Csv {
    chosen_delimiter: Option<u8>,
    /// `None` expects a header, unless the first row looks like data.
    has_header: Option<bool>,
    skipped_rows: usize,
    unescapes_formulas: bool,
    wanted: Vec<String>,
    /// The current file's layout.
    delimiter: u8,
    width: usize,
    positions: Vec<usize>,
    /// Where the block's delimiters, quotes and line ends are.
    marks: Vec<u32>,
    /// The current row's fields, quotes included.
    fields: Vec<Range<usize>>,
    unquoted: Vec<u8>,
}

impl InputFormat for Csv {
    const FRAMING: Framing = Framing::Scanned;

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        self.chosen_delimiter = setup.get("csv.delimiter")?.map(|Delimiter(byte)| byte);
        self.has_header = setup.get("csv.header")?;
        self.skipped_rows = setup.get("csv.skip.rows")?.unwrap_or(0);
        self.unescapes_formulas = setup.get("csv.escape.formulas")?.unwrap_or(true);
        self.wanted = setup.wanted_columns()?;
        Ok(())
    }

    fn start_file(&mut self, head: &[u8], is_whole_file: bool) -> Result<Option<usize>> {
        let (mut start, mut first_names, mut candidates) = (0, None, 0);
        for row in 0.. {
            if (start == head.len() && is_whole_file) || candidates == HEADER_ROWS {
                break;
            }
            let delimiter = self.chosen_delimiter.unwrap_or_else(|| likely_delimiter(&head[start..]));
            if std::mem::replace(&mut self.delimiter, delimiter) != delimiter || row == 0 {
                self.find_marks(head);
            }
            let first_mark = self.marks.partition_point(|&mark| (mark as usize) < start);
            let (end, ..) = self.split_row(head, start, first_mark);
            let next = after_line_end(head, end);
            if next == head.len() && !is_whole_file {
                return Ok(None);
            }
            if row >= self.skipped_rows && !self.is_blank(&head[start..end]) {
                let name =
                    |field: &Range<usize>| unquote(&head[field.clone()]).to_str_lossy().trim().to_owned();
                let names: Vec<String> = self.fields.iter().map(name).collect();
                if let Some(positions) = self.find_columns(&names)? {
                    (self.width, self.positions) = (names.len(), positions);
                    return Ok(Some(if self.has_header == Some(false) { start } else { next }));
                }
                first_names.get_or_insert(names);
                candidates += 1;
            }
            start = next;
        }
        let Some(names) = first_names else {
            // Only blank rows so far: those are all that the file may hold.
            (self.width, self.positions) = (0, Vec::new());
            return Ok(Some(start));
        };
        let (wanted, found) = (self.wanted.join("`, `"), names.join("`, `"));
        bail!(
            "no header has the columns `{wanted}`; the first row has `{found:.300}`. Name columns from the header \
             or by position from 1, and check --input-format, csv.delimiter and csv.header"
        )
    }

    fn complete_length(&mut self, bytes: &[u8]) -> usize {
        let (mut complete, mut unquoted_start, mut from) = (0, 0, 0);
        while let Some(quote) = memchr(b'"', &bytes[from..]).map(|at| from + at) {
            from = quote + 1;
            let before = bytes[..quote].iter().rfind(|&&byte| byte != b' ' || self.delimiter == b' ');
            if before.is_some_and(|byte| ![self.delimiter, b'\n', b'\r'].contains(byte)) {
                continue;
            }
            if let Some(end) = memchr::memrchr2(b'\n', b'\r', &bytes[unquoted_start..quote]) {
                complete = unquoted_start + end + 1;
            }
            let Some(end) = end_of_quoted(bytes, quote) else { return complete };
            (unquoted_start, from) = (end, end);
        }
        match scan::complete_lines(&bytes[unquoted_start..]) {
            0 => complete,
            length => unquoted_start + length,
        }
    }

    fn parse(&mut self, block: &[u8], records: &mut Records) -> Result<()> {
        self.find_marks(block);
        let (mut start, mut mark) = (0, 0);
        loop {
            (start, mark) = self.push_plain_rows(block, start, mark, records);
            if start == block.len() {
                break;
            }
            let (end, fault);
            (end, mark, fault) = self.split_row(block, start, mark);
            match fault {
                // A stray quote swallows the lines after it, and each of them counts as lost.
                Some(fault) => {
                    scan::lines(&block[start..end], |line| records.reject(&block[start..end][line], fault))
                }
                None => self.push_row(block, start..end, records),
            }
            start = after_line_end(block, end);
            mark += start - end;
        }
        Ok(())
    }
}

impl Csv {
    fn find_marks(&mut self, block: &[u8]) {
        scan::positions(block, [self.delimiter, b'"', b'\n', b'\r'], &mut self.marks);
    }

    /// Adds the rows from `start` on that have the right width and no quote, and are clearly not blank. Returns where
    /// the next row starts, and its first mark.
    #[inline(always)]
    fn push_plain_rows(
        &self,
        block: &[u8],
        mut start: usize,
        mut mark: usize,
        records: &mut Records,
    ) -> (usize, usize) {
        // Most rows that are not plain fail this first look.
        while let Some(&end) = self.marks.get((mark + self.width).wrapping_sub(1)).filter(|_| self.width > 0)
            && matches!(block[end as usize], b'\n' | b'\r')
        {
            let line_end = &block[end as usize..after_line_end(block, end as usize)];
            let stride = self.width - 1 + line_end.len();
            let marks = &self.marks[mark..][..stride * self.count_plain_rows(block, start, mark, line_end)];
            let Some(&last) = marks.last() else { break };
            let (rows, first_start) = (marks.chunks_exact(stride), start as u32);
            let (lines, fields) = records.add_rows(rows.len(), self.positions.len());
            let mut row_start = first_start;
            for ((ends, line), fields) in rows.zip(lines).zip(fields.chunks_exact_mut(self.positions.len())) {
                for (field, &position) in fields.iter_mut().zip(&self.positions) {
                    let start = ends.get(position.wrapping_sub(1)).map_or(row_start, |before| before + 1);
                    *field = Span { start, length: ends[position] - start };
                }
                *line = Span { start: row_start, length: ends[self.width - 1] - row_start };
                row_start = ends[stride - 1] + 1;
            }
            (start, mark) = (last as usize + 1, mark + marks.len());
        }
        (start, mark)
    }

    /// How many rows from `start` are plain and end with `line_end`, up to a number that stays in the cache.
    #[inline(always)]
    fn count_plain_rows(&self, block: &[u8], start: usize, mark: usize, line_end: &[u8]) -> usize {
        let (inner, mut end) = (self.width - 1, start);
        let rows = || self.marks[mark..].chunks_exact(inner + line_end.len()).take(256);
        let mut looks_plain = |ends: &&[u32]| {
            let (last_field_end, next) = (ends[inner] as usize, ends[ends.len() - 1] as usize + 1);
            let looks_plain = block[last_field_end] == line_end[0]
                && after_line_end(block, last_field_end) == next
                && ends[0] as usize > end
                && block[end] != b' ';
            end = if looks_plain { next } else { end };
            looks_plain
        };
        let count = rows().take_while(&mut looks_plain).count();
        // One count shows that every other mark is a delimiter.
        if count > 4 && memchr_iter(self.delimiter, &block[start..end]).count() == count * inner {
            return count;
        }
        let has_only_delimiters =
            |ends: &&[u32]| ends[..inner].iter().all(|&end| block[end as usize] == self.delimiter);
        rows().take(count).take_while(has_only_delimiters).count()
    }

    /// Fills `fields` with the row at `start`. Returns where the row ends, the mark there, and what is wrong.
    fn split_row(
        &mut self,
        block: &[u8],
        mut start: usize,
        mut mark: usize,
    ) -> (usize, usize, Option<&'static str>) {
        let (mut fault, mut quoted_end) = (None, None);
        self.fields.clear();
        loop {
            let at = self.marks.get(mark).map_or(block.len(), |&at| at as usize);
            match block.get(at) {
                Some(b'"') if block[start..at].iter().rev().all(|&byte| byte == b' ') => {
                    start = at;
                    let Some(end) = end_of_quoted(block, start) else {
                        return (block.len(), self.marks.len(), Some("a quote is never closed"));
                    };
                    mark +=
                        self.marks[mark + 1..].iter().take_while(|&&inner| (inner as usize) < end).count();
                    quoted_end = Some(end);
                }
                // A quote inside a field, as in `5" nail`, is just a character.
                Some(b'"') => {}
                byte => {
                    let end = quoted_end.take().unwrap_or(at);
                    if !block[end..at].trim_ascii().is_empty() {
                        fault = Some(
                            "text follows a closing quote; a quote inside a quoted field must be doubled",
                        );
                    }
                    self.fields.push(start..end);
                    if byte != Some(&self.delimiter) {
                        return (at, mark, fault);
                    }
                    start = at + 1;
                }
            }
            mark += 1;
        }
    }

    #[inline(always)]
    fn push_row(&mut self, block: &[u8], row: Range<usize>, records: &mut Records) {
        let row = &block[row];
        if self.is_blank(row) {
            return records.skip_blank_row();
        }
        if self.fields.len() != self.width {
            return records.reject(row, self.wrong_width());
        }
        for &position in &self.positions {
            match &block[self.fields[position].clone()] {
                [b'"', inner @ .., b'"'] => {
                    let is_escaped =
                        self.unescapes_formulas && inner.starts_with(b"'") && looks_like_formula(inner);
                    let inner = &inner[usize::from(is_escaped)..];
                    if scan::find(inner, |byte| byte == b'"').is_some() {
                        self.unquoted.clear();
                        inner.replace_into(b"\"\"", b"\"", &mut self.unquoted);
                        records.push_field(&self.unquoted);
                    } else {
                        records.push_field(inner);
                    }
                }
                plain => records.push_field(plain),
            }
        }
        records.push(row);
    }

    #[cold]
    fn wrong_width(&self) -> String {
        format!(
            "the row has {} fields, but the file's first has {}; quote any field that holds `{}`, or pass over a \
             title with -D csv.skip.rows=N",
            self.fields.len(),
            self.width,
            self.delimiter.escape_ascii()
        )
    }

    /// Spreadsheets save an empty row as nothing but delimiters.
    #[inline(always)]
    fn is_blank(&self, row: &[u8]) -> bool {
        row.iter().all(|&byte| byte == self.delimiter || byte == b' ')
    }

    /// Where each wanted column is in a row of these names, if all are there.
    fn find_columns(&self, names: &[String]) -> Result<Option<Vec<usize>>> {
        let is_number = |text: &String| text.parse::<f64>().is_ok_and(f64::is_finite);
        if self.has_header.is_none() && self.wanted.iter().all(is_number) && names.iter().any(is_number) {
            let row = names.join("`, `");
            bail!(
                "the first row, `{row:.300}`, may be data or a header; pass -D csv.header=false or -D csv.header=true"
            );
        }
        if self.wanted.is_empty() {
            return Ok(Some((0..names.len()).collect()));
        }
        let headings = if self.has_header == Some(false) { &[] } else { names };
        let mut positions = Vec::new();
        for wanted in &self.wanted {
            let matching = |same: &dyn Fn(&str) -> bool| -> Vec<usize> {
                (0..headings.len()).filter(|&index| same(&headings[index])).collect()
            };
            let mut found = matching(&|name| name == wanted);
            if found.is_empty() {
                found = matching(&|name| name.to_lowercase() == wanted.to_lowercase());
            }
            match (&found[..], wanted.parse::<usize>()) {
                ([position], Ok(number)) if number != position + 1 && (1..=names.len()).contains(&number) => {
                    bail!(
                        "`{wanted}` is the name of column {}, and also a position; rename that column",
                        position + 1
                    )
                }
                ([position], _) => positions.push(*position),
                ([], Ok(number)) if (1..=names.len()).contains(&number) => positions.push(number - 1),
                ([], _) => return Ok(None),
                _ => bail!(
                    "the header has several columns named `{wanted}`; name the one you mean by position"
                ),
            }
        }
        Ok(Some(positions))
    }
}

/// The candidate that the first line has most of outside quotes; a comma if there is a tie.
fn likely_delimiter(text: &[u8]) -> u8 {
    let line = &text[..memchr2(b'\n', b'\r', text).unwrap_or(text.len())];
    let count =
        |candidate: &u8| line.split_str("\"").step_by(2).flatten().filter(|&byte| byte == candidate).count();
    (*b"|\t;,").into_iter().max_by_key(count).unwrap_or(b',')
}

/// The position after the quote that closes the one at `open`.
#[inline]
fn end_of_quoted(text: &[u8], open: usize) -> Option<usize> {
    let mut from = open + 1;
    loop {
        from += scan::find(&text[from..], |byte| byte == b'"')? + 1;
        if text.get(from) != Some(&b'"') {
            return Some(from);
        }
        from += 1;
    }
}

fn unquote(field: &[u8]) -> Vec<u8> {
    match field {
        [b'"', inner @ .., b'"'] => inner.replace("\"\"", "\""),
        plain => plain.to_vec(),
    }
}
