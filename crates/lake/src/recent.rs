//! Batches handed from a table's writer to its follower in memory. It is a cache: the files are the truth.

use std::collections::VecDeque;

use arrow::array::RecordBatch;
use parking_lot::Mutex;

pub struct Recent {
    budget: usize,
    /// Each file's path, size in memory and rows, oldest first.
    files: Mutex<VecDeque<(String, usize, Vec<RecordBatch>)>>,
}

impl Recent {
    pub fn new(budget: usize) -> Self {
        Self { budget, files: Mutex::default() }
    }

    pub fn keep(&self, path: String, batches: Vec<RecordBatch>) {
        let mut files = self.files.lock();
        files.push_back((path, batches.iter().map(RecordBatch::get_array_memory_size).sum(), batches));
        let mut bytes: usize = files.iter().map(|(_, bytes, _)| bytes).sum();
        while bytes > self.budget {
            bytes -= files.pop_front().map_or(bytes, |(_, bytes, _)| bytes);
        }
    }

    pub fn take(&self, path: &str) -> Option<Vec<RecordBatch>> {
        let mut files = self.files.lock();
        let at = files.iter().position(|(own, ..)| own == path)?;
        files.remove(at).map(|(.., batches)| batches)
    }
}
