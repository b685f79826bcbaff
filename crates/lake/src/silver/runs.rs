//! The part of a key index that has moved to local disk: sorted runs in files that have no name,
//! so that a crash leaves nothing behind.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Result, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::index::{Entry, Key};

const RECORD_BYTES: usize = 16 + Entry::BYTES;
const KEYS_A_BUCKET: usize = 8;
const KEYS_A_FILTER_WORD: usize = 8;
const BUFFER_BYTES: usize = 1 << 17;

pub type Entries<'a> = Box<dyn Iterator<Item = Result<(Key, Entry)>> + 'a>;

/// Entries in key order. Keys are hashes, so a key says where in the run it is.
pub struct Run {
    file: File,
    pub len: usize,
    /// The index of each bucket's first entry, and then the run's length.
    buckets: Vec<u32>,
    /// A Bloom filter with one word for each key, which spares most reads for keys that are not here.
    filter: Vec<u64>,
}

fn scale(key: &Key, length: usize) -> usize {
    ((u128::from(key.0[0]) * length as u128) >> 64) as usize
}

fn filter_bits(key: &Key) -> u64 {
    (0..4).fold(0, |bits, at| bits | 1 << ((key.0[1] >> (6 * at)) & 63))
}

fn parse(record: &[u8; RECORD_BYTES]) -> (Key, Entry) {
    let (words, _) = record.as_chunks();
    let word = |at: usize| u64::from_le_bytes(words[at]);
    (Key([word(0), word(1)]), Entry::from_words(std::array::from_fn(|at| word(2 + at))))
}

impl Run {
    /// Merges sorted `sources`, of which the later wins a key, keeping the entries that pass `keep`.
    ///
    /// They have at most `most` entries. The run's tables take no more than `memory` bytes.
    pub fn merge(
        sources: Vec<Entries>,
        most: usize,
        memory: usize,
        folder: &Path,
        mut keep: impl FnMut(&Entry) -> bool,
    ) -> Result<Self> {
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, tempfile::tempfile_in(folder)?);
        let bucket_count = (most / KEYS_A_BUCKET).min(memory / 3 / 4) + 1;
        let mut filter = vec![0; (most / KEYS_A_FILTER_WORD).min(memory * 2 / 3 / 8) + 1];
        let (mut buckets, mut len) = (Vec::with_capacity(bucket_count + 1), 0);
        let mut sources =
            sources.into_iter().map(|mut it| Ok((it.next().transpose()?, it))).collect::<Result<Vec<_>>>()?;
        while let Some((key, entry)) = sources.iter().rev().filter_map(|(head, _)| *head).min_by_key(|(key, _)| *key) {
            for (head, rest) in sources.iter_mut().filter(|(head, _)| head.is_some_and(|(own, _)| own == key)) {
                *head = rest.next().transpose()?;
            }
            if keep(&entry) {
                buckets.resize(scale(&key, bucket_count) + 1, len as u32);
                let word = scale(&key, filter.len());
                filter[word] |= filter_bits(&key);
                let [a, b, c, d] = entry.to_words();
                out.write_all([key.0[0], key.0[1], a, b, c, d].map(u64::to_le_bytes).as_flattened())?;
                len += 1;
            }
        }
        let end =
            u32::try_from(len).map_err(|_| std::io::Error::other("a table can have at most 4,294,967,295 keys"))?;
        buckets.resize(bucket_count + 1, end);
        Ok(Self { file: out.into_inner()?, len, buckets, filter })
    }

    pub fn get(&self, key: &Key, buffer: &mut Vec<u8>) -> Result<Option<Entry>> {
        if self.filter[scale(key, self.filter.len())] & filter_bits(key) != filter_bits(key) {
            return Ok(None);
        }
        let bucket = scale(key, self.buckets.len() - 1);
        let (start, end) = (self.buckets[bucket] as usize, self.buckets[bucket + 1] as usize);
        buffer.resize((end - start) * RECORD_BYTES, 0);
        self.file.read_exact_at(buffer, (start * RECORD_BYTES) as u64)?;
        Ok(buffer.as_chunks().0.iter().map(parse).find(|(own, _)| own == key).map(|(_, entry)| entry))
    }

    pub fn into_entries(mut self) -> Result<Entries<'static>> {
        self.file.rewind()?;
        let mut reader = BufReader::with_capacity(BUFFER_BYTES, self.file);
        Ok(Box::new((0..self.len).map(move |_| {
            let mut record = [0; RECORD_BYTES];
            reader.read_exact(&mut record).map(|()| parse(&record))
        })))
    }

    pub fn memory(&self) -> usize {
        4 * self.buckets.len() + 8 * self.filter.len()
    }
}
