//! Sorts lines as `LC_ALL=C sort` does.

use std::str::FromStr;

use plugin_api::SortKey;
use plugin_api::prelude::*;

pub fn job() -> Job<ByKey> {
    Job::of::<ByKey>()
        .reduce::<WriteLines>()
        .output_format("lines")
        .about("Sorts lines by their bytes")
        .option("sort.key", "sort's -k, -t, -n, -r and -b, as in `-t, -k2,2nr -k1,1`")
}

/// The key is the line. With `sort.key`, the chosen fields come before it.
#[derive(Default)]
pub struct ByKey {
    order: Option<Order>,
    key: SortKey,
}

impl ProcessLogic for ByKey {
    type Key = Bytes;
    type Value = ();

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        self.order = Order::of(setup)?;
        Ok(())
    }

    fn process(&mut self, record: Record<'_>, context: &mut Context<Self>) -> Result<()> {
        let line = record.bytes();
        let Some(order) = &self.order else {
            context.write(line, ());
            return Ok(());
        };

        self.key.0.clear();
        for field in &order.fields {
            let text = field.of(line, order.separator);
            match field.flags {
                Flags { numeric: true, reverse, .. } => self.key.push_number(skip_blanks(text), reverse),
                Flags { reverse, .. } => self.key.push_text(text, reverse),
            }
        }
        self.key.0.extend_from_slice(line);
        context.write(&self.key.0, ());
        Ok(())
    }
}

#[derive(Default)]
struct WriteLines {
    fields: Vec<Field>,
}

impl Reducer for WriteLines {
    type Key = Bytes;
    type Value = ();

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        self.fields = Order::of(setup)?.map_or_else(Vec::new, |order| order.fields);
        Ok(())
    }

    fn reduce(&self, key: &Bytes, copies: &mut Values<Bytes, ()>, output: &mut Output) -> Result<()> {
        let skip = |rest, field: &Field| match field.flags {
            Flags { numeric: true, .. } => SortKey::after_number(rest),
            Flags { reverse, .. } => SortKey::after_text(rest, reverse),
        };
        let line = self.fields.iter().try_fold(&key[..], skip).context("a key lacks its fields")?;
        while copies.next().is_some() {
            output.write(line.as_bstr(), ());
        }
        Ok(())
    }
}

struct Order {
    /// `None` when a field is a run of blanks and the non-blanks after it.
    separator: Option<u8>,
    fields: Vec<Field>,
}

/// From a field and character to another, all counted from 1. An end character of 0 is the field's last.
#[derive(Default)]
struct Field {
    start: (usize, usize),
    end: Option<(usize, usize)>,
    flags: Flags,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Flags {
    numeric: bool,
    reverse: bool,
    skips_blanks: [bool; 2],
}

impl Field {
    #[inline]
    fn of<'a>(&self, line: &'a [u8], separator: Option<u8>) -> &'a [u8] {
        let position = |rest: &[u8], characters: usize, skips: bool| {
            line.len() - if skips { skip_blanks(rest) } else { rest }.len().saturating_sub(characters)
        };
        let first = skip_fields(line, self.start.0.saturating_sub(1), separator);
        let start = position(first, self.start.1.saturating_sub(1), self.flags.skips_blanks[0]);
        let Some((number, character)) = self.end else { return &line[start..] };
        let last = if number == self.start.0 { first } else { skip_fields(line, number - 1, separator) };
        let end = match character {
            0 => line.len() - after_field(last, separator).len(),
            _ => position(last, character, self.flags.skips_blanks[1]),
        };
        &line[start..end.max(start)]
    }
}

#[inline(always)]
fn skip_fields(mut rest: &[u8], count: usize, separator: Option<u8>) -> &[u8] {
    for _ in 0..count.min(rest.len()) {
        rest = after_field(rest, separator).get(usize::from(separator.is_some())..).unwrap_or_default();
    }
    rest
}

#[inline(always)]
fn after_field(rest: &[u8], separator: Option<u8>) -> &[u8] {
    let (rest, [one, other]) = separator.map_or((skip_blanks(rest), *b" \t"), |byte| (rest, [byte; 2]));
    &rest[scan::find(rest, move |byte| (byte == one) | (byte == other)).unwrap_or(rest.len())..]
}

impl Order {
    fn of(setup: &mut Setup) -> Result<Option<Order>> {
        setup.get::<String>("sort.key")?.map(|text| text.parse()).transpose().context("sort.key")
    }
}

impl FromStr for Order {
    type Err = plugin_api::Error;

    fn from_str(text: &str) -> Result<Order> {
        let (mut order, mut global) = (Order { separator: None, fields: Vec::new() }, Flags::default());
        let text = text.replace("' '", r"\s").replace("\" \"", r"\s");
        let mut words = text.split(' ').filter(|word| !word.is_empty());
        while let Some(word) = words.next() {
            let word = word.strip_prefix('-').context("options start with a dash, as in -k2,2nr")?;
            let (flags, option) = word.split_at(word.find(['k', 't']).unwrap_or(word.len()));
            global.add(flags, 0..2)?;
            let Some((letter, attached)) = option.split_at_checked(1) else { continue };
            let argument = if attached.is_empty() { words.next().unwrap_or("") } else { attached };
            match (letter, argument.trim_matches(['\'', '"']).as_bytes()) {
                ("k", _) => order.fields.push(parse_field(argument)?),
                (_, br"\t") => order.separator = Some(b'\t'),
                (_, br"\s") => order.separator = Some(b' '),
                (_, [separator]) => order.separator = Some(*separator),
                _ => bail!(r"-t takes one character, ' ' or \t"),
            }
        }
        if order.fields.is_empty() {
            order.fields.push(Field::default());
        }
        order
            .fields
            .iter_mut()
            .filter(|field| field.flags == Flags::default())
            .for_each(|field| field.flags = global);
        // Lines that tie are compared whole, and -r reverses that too.
        if global.reverse {
            order
                .fields
                .push(Field { flags: Flags { reverse: true, ..Flags::default() }, ..Field::default() });
        }
        Ok(order)
    }
}

fn parse_field(text: &str) -> Result<Field> {
    let (mut flags, mut places) = (Flags::default(), Vec::new());
    for (side, place) in text.splitn(2, ',').enumerate() {
        let (numbers, letters) = place.split_at(place.find(char::is_alphabetic).unwrap_or(place.len()));
        let (field, character) = numbers.split_once('.').unwrap_or((numbers, "0"));
        let (Ok(field @ 1..), Ok(character)) = (field.parse::<usize>(), character.parse()) else {
            bail!("-k{text} is not like -k2,2nr; fields count from 1");
        };
        flags.add(letters, side..side + 1)?;
        places.push((field, character));
    }
    Ok(Field { start: places[0], end: places.get(1).copied(), flags })
}

impl Flags {
    fn add(&mut self, letters: &str, sides: std::ops::Range<usize>) -> Result<()> {
        for letter in letters.chars() {
            match letter {
                'n' => self.numeric = true,
                'r' => self.reverse = true,
                'b' => self.skips_blanks[sides.clone()].fill(true),
                _ => bail!("the flag `{letter}` is not supported; there are n, r and b"),
            }
        }
        Ok(())
    }
}

fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

fn skip_blanks(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| is_blank(byte)).count()..]
}
