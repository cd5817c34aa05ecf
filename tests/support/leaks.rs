//! What to search the host's bytes for.

use super::Scratch;
use super::reader::{Key, Reader};

/// Every protected name, value and constant in a test of secrecy holds this, or is [`NUMBER`].
pub const MARK: &str = "zq9x";
const NUMBER: i64 = 7_312_905_518_224_617;

pub fn contains(haystack: &[u8], needle: &[u8]) -> bool {
    haystack.windows(needle.len()).any(|window| window == needle)
}

/// The first secret in `bytes`, in any of the ways that it might be written.
pub fn leak(bytes: &[u8]) -> Option<&'static str> {
    let varint = |value: i64| {
        (0..7)
            .map(|group| u8::try_from(value >> (7 * group) & 0x7f).unwrap() | 0x80)
            .collect::<Vec<_>>()
    };
    let forms = [
        ("text", MARK.as_bytes().to_vec()),
        ("digits", NUMBER.to_string().into_bytes()),
        ("little-endian", NUMBER.to_le_bytes()[..7].to_vec()),
        ("big-endian", NUMBER.to_be_bytes()[1..].to_vec()),
        ("varint", varint(NUMBER)),
        ("zigzag", varint(NUMBER << 1)),
    ];
    forms.into_iter().find(|(_, form)| contains(bytes, form)).map(|(name, _)| name)
}

/// The master key, the column and token keys, and each sealed column's extent keys.
pub fn keys_of(scratch: &Scratch) -> Vec<Key> {
    let reader = Reader::of(scratch);
    let mut keys = vec![reader.master];
    for table in &reader.manifest().tables {
        let tokens = table.columns.iter().filter_map(|column| column.protection.tokens());
        keys.extend(tokens.map(|tokens| reader.key("token key", &tokens.key.0)));
        for split in &table.splits {
            let columns = split.columns.iter().map(|it| (it.key, Some(it.column)));
            for (key, column) in columns.chain(split.footer_key.map(|key| (key, None))) {
                keys.push(reader.key("column key", &key.0));
                keys.push(reader.extent_key(&key.0, &table.id.0, column, &split.id.0));
            }
        }
    }
    keys.sort_unstable();
    keys.dedup();
    keys
}
