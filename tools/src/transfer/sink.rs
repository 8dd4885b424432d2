//! Writes the file on a thread of its own, so that a slow pipe or disk holds up nothing else.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;
use std::{mem, thread};

use anyhow::{Context, Result};
use rustix::event::PollFlags;

use super::destination::{Destination, Draft};
use super::source::retry_when_ready;
use super::{BLOCK_BYTES, BLOCKS_WAITING, Pace};

type Opener = Box<dyn FnOnce() -> io::Result<File> + Send>;

pub struct Sink {
    name: String,
    is_stdout: bool,
    pace: Pace,
    /// Kept out of the thread, so that only a transfer that has succeeded can publish it.
    draft: Option<Draft>,
    block: Vec<u8>,
    /// The thread answers each block. An empty one is the last, and asks it to sync the file.
    blocks: mpsc::Sender<Vec<u8>>,
    has_ended: bool,
    answers: mpsc::Receiver<io::Result<()>>,
    unanswered: usize,
}

impl Sink {
    pub fn create(path: &Path, pace: Pace) -> Result<Self> {
        let destination = Destination::prepare(path)
            .with_context(|| format!("could not write {}", path.display()))?;
        let is_stdout = matches!(destination, Destination::Stdout(_));
        let name = if is_stdout { "standard output".into() } else { path.display().to_string() };
        let (open, draft): (Opener, _) = match destination {
            Destination::Stdout(file) | Destination::Device(file) => (Box::new(|| Ok(file)), None),
            Destination::Fifo(path) => (Box::new(|| File::options().write(true).open(path)), None),
            Destination::Draft(draft) => {
                let file = draft.file.try_clone();
                (Box::new(|| file), Some(draft))
            }
        };
        let ((blocks, to_write), (answer, answers)) = (mpsc::channel(), mpsc::channel());
        let write = move || {
            let _ = answer.send(open().and_then(|file| write_blocks(&file, &to_write, &answer)));
        };
        thread::Builder::new().spawn(write).context("could not start a thread")?;
        Ok(Self {
            name,
            is_stdout,
            pace,
            draft,
            block: Vec::new(),
            blocks,
            has_ended: false,
            answers,
            unanswered: 0,
        })
    }

    pub fn is_stdout(&self) -> bool {
        self.is_stdout
    }

    /// Takes all of `bytes` and returns true, or has no room now and takes none.
    pub fn write(&mut self, bytes: &[u8]) -> Result<bool> {
        if self.block.len() + bytes.len() > BLOCK_BYTES && !self.hand_over()? {
            return Ok(false);
        }
        self.block.extend_from_slice(bytes);
        Ok(true)
    }

    /// Passes on what has been written so far, as a pipe's reader may be waiting for it, and
    /// reports a write that has failed meanwhile.
    pub fn flush(&mut self) -> Result<()> {
        if self.pace == Pace::RealTime {
            while self.wait(Duration::ZERO)? {}
            self.hand_over()?;
        }
        Ok(())
    }

    /// Ends the file. Call it until it returns true: then all is on the disk, under its name.
    pub fn finish(&mut self) -> Result<bool> {
        if !self.hand_over()? {
            return Ok(false);
        }
        if !mem::replace(&mut self.has_ended, true) {
            self.send_block();
        }
        while self.wait(Duration::ZERO)? {}
        if self.unanswered > 0 {
            return Ok(false);
        }
        self.draft.take().map_or(Ok(()), Draft::publish).with_context(|| self.could_not_write())?;
        Ok(true)
    }

    /// Waits at most `patience` for the thread to finish a block, and returns whether it did.
    pub fn wait(&mut self, patience: Duration) -> Result<bool> {
        if self.unanswered == 0 {
            return Ok(false);
        }
        let Some(answer) = self.pace.receive(&self.answers, patience)? else { return Ok(false) };
        self.unanswered -= 1;
        answer.with_context(|| self.could_not_write())?;
        Ok(true)
    }

    /// Returns whether the block in hand is empty now.
    fn hand_over(&mut self) -> Result<bool> {
        if !self.block.is_empty()
            && (self.unanswered < BLOCKS_WAITING || self.wait(Duration::ZERO)?)
        {
            self.send_block();
        }
        Ok(self.block.is_empty())
    }

    fn send_block(&mut self) {
        // If the thread has gone, its last answer says why.
        let _ = self.blocks.send(mem::replace(&mut self.block, Vec::with_capacity(BLOCK_BYTES)));
        self.unanswered += 1;
    }

    fn could_not_write(&self) -> String {
        format!("could not write {}", self.name)
    }
}

fn write_blocks(
    mut file: &File,
    blocks: &mpsc::Receiver<Vec<u8>>,
    answers: &mpsc::Sender<io::Result<()>>,
) -> io::Result<()> {
    for block in blocks {
        if block.is_empty() {
            return sync(file);
        }
        let mut rest = &block[..];
        while !rest.is_empty() {
            match file.write(rest) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(len) => rest = &rest[len..],
                Err(error) => retry_when_ready(file, PollFlags::OUT, error)?,
            }
        }
        let _ = answers.send(Ok(()));
    }
    // The transfer has failed, so nobody wants to wait for the disk.
    Ok(())
}

fn sync(file: &File) -> io::Result<()> {
    match file.sync_all() {
        // A pipe or a terminal has no disk behind it.
        Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
        synced => synced,
    }
}
