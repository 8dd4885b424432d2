//! Reads the file on a thread of its own, so that a slow pipe holds up nothing else.

use std::fs::{self, File};
use std::io::{self, Cursor, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};

use super::{BLOCK_BYTES, BLOCKS_WAITING, Pace, is_standard_stream};

pub struct Source {
    name: String,
    len_bytes: Option<u64>,
    pace: Pace,
    /// An empty block is the last.
    blocks: mpsc::Receiver<io::Result<Vec<u8>>>,
    block: Cursor<Vec<u8>>,
    has_ended: bool,
}

impl Source {
    pub fn open(path: &Path, pace: Pace) -> Result<Self> {
        let name = match is_standard_stream(path) {
            true => "standard input".into(),
            false => path.display().to_string(),
        };
        let (file, len_bytes) = open_now(path).with_context(|| format!("could not read {name}"))?;
        let (sender, blocks) = mpsc::sync_channel(BLOCKS_WAITING);
        let path = path.to_owned();
        let read = move || {
            let file = file.map_or_else(|| File::open(path), Ok);
            if let Err(error) = file.and_then(|file| read_blocks(&file, &sender)) {
                let _ = sender.send(Err(error));
            }
        };
        thread::Builder::new().spawn(read).context("could not start a thread")?;
        Ok(Self { name, len_bytes, pace, blocks, block: Cursor::default(), has_ended: false })
    }

    /// The length, if it is known beforehand.
    pub fn len_bytes(&self) -> Option<u64> {
        self.len_bytes
    }

    /// Whether every byte has been taken.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Fills as much of `into` as it can now, and returns how much that is.
    pub fn read(&mut self, into: &mut [u8]) -> Result<usize> {
        let mut filled = 0;
        while filled < into.len() && self.wait(Duration::ZERO)? {
            filled += self.block.read(&mut into[filled..])?;
        }
        Ok(filled)
    }

    /// Waits at most `patience` for bytes, and returns whether there are any.
    pub fn wait(&mut self, patience: Duration) -> Result<bool> {
        if self.block.position() < self.block.get_ref().len() as u64 {
            return Ok(true);
        }
        if !self.has_ended
            && let Some(block) = self.pace.receive(&self.blocks, patience)?
        {
            let block = block.with_context(|| format!("could not read {}", self.name))?;
            self.has_ended = block.is_empty();
            self.block = Cursor::new(block);
            return Ok(!self.has_ended);
        }
        Ok(false)
    }
}

/// The file and its length. Opening a FIFO waits for its writer, so that is left to the thread.
fn open_now(path: &Path) -> io::Result<(Option<File>, Option<u64>)> {
    let file = if is_standard_stream(path) {
        io::stdin().as_fd().try_clone_to_owned()?.into()
    } else if fs::metadata(path)?.file_type().is_fifo() {
        return Ok((None, None));
    } else {
        File::open(path)?
    };
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        return Err(io::Error::other("it is a directory; pipe it through tar, and send -"));
    }
    Ok((Some(file), metadata.is_file().then_some(metadata.len())))
}

fn read_blocks(mut file: &File, blocks: &SyncSender<io::Result<Vec<u8>>>) -> io::Result<()> {
    let mut scratch = vec![0; BLOCK_BYTES];
    loop {
        match file.read(&mut scratch) {
            Ok(len) if blocks.send(Ok(scratch[..len].into())).is_err() || len == 0 => return Ok(()),
            Ok(_) => {}
            Err(error) => retry_when_ready(file, PollFlags::IN, error)?,
        }
    }
}

/// Returns `error` unless it only means "try again": a parent may pass on a non-blocking pipe.
pub fn retry_when_ready(file: &File, ready: PollFlags, error: io::Error) -> io::Result<()> {
    if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) {
        return Err(error);
    }
    rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(file, ready)], None))?;
    Ok(())
}
