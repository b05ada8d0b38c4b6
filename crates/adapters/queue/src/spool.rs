//! A queue made of objects. A message's body is written first, and creating `ready/<id>` queues it.

use std::{
    collections::VecDeque,
    fmt,
    io::{self, BufReader, BufWriter, Read, Write},
    sync::{Arc, Mutex, PoisonError},
};

use serde::{Deserialize, Serialize};
use tenter_core::{
    Error, ErrorName, FORMAT_VERSION, Result,
    codec::{self, Document},
    ports::{Clock, Entropy, Hold, Locks, Objects, Persistence, Upload},
    queue::{Delivery, Message, Queue},
};

const BUFFER_BYTES: usize = 1 << 20;

pub struct Spool {
    objects: Arc<dyn Objects>,
    locks: Arc<dyn Locks>,
    clock: Arc<dyn Clock>,
    entropy: Arc<dyn Entropy>,
    /// What is left of the last listing, so that draining a long queue lists it once.
    listed: Mutex<VecDeque<String>>,
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    format_version: u32,
    #[serde(flatten)]
    message: Message,
    body_bytes: u64,
    body_crc32: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    error: Option<Error>,
}

impl Document for Envelope {
    const KIND: Option<&'static str> = Some("message");

    fn fault(&self) -> Option<String> {
        None
    }
}

fn ready_key(id: &str) -> String {
    format!("ready/{id}")
}

fn body_key(id: &str) -> String {
    format!("body/{id}.arrows")
}

impl Spool {
    pub fn new(
        objects: Arc<dyn Objects>,
        locks: Arc<dyn Locks>,
        clock: Arc<dyn Clock>,
        entropy: Arc<dyn Entropy>,
    ) -> Self {
        Self { objects, locks, clock, entropy, listed: Mutex::default() }
    }
}

impl Queue for Spool {
    fn send(
        &self,
        message: &Message,
        body: &mut dyn FnMut(&mut dyn Write) -> Result<()>,
    ) -> Result<String> {
        let id = format!("{:019}-{}", self.clock.now().micros(), self.entropy.name()?);
        let sink = BodySink {
            upload: self.objects.upload(&body_key(&id), Persistence::Durable)?,
            bytes: 0,
            crc32: crc32fast::Hasher::new(),
        };
        let mut sink = BufWriter::with_capacity(BUFFER_BYTES, sink);
        body(&mut sink)?;
        let sink = sink.into_inner().map_err(|cause| Error::from_io(cause.error(), "the spool"))?;
        let (body_bytes, body_crc32) = (sink.bytes, sink.crc32.finalize());
        let _ = sink.upload.finish()?;
        let envelope = Envelope {
            format_version: FORMAT_VERSION,
            message: message.clone(),
            body_bytes,
            body_crc32,
            error: None,
        };
        self.objects
            .create(&ready_key(&id), &codec::encode(&envelope)?, Persistence::Durable)
            .map(|_| id)
    }

    /// One message is out at a time, so that they are acted on in the order in which they came.
    fn receive(&self) -> Result<Option<Box<dyn Delivery>>> {
        let mut listed = self.listed.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut is_fresh, mut turn) = (false, None);
        loop {
            let Some(id) = listed.front().cloned() else {
                if std::mem::replace(&mut is_fresh, true) {
                    return Ok(None);
                }
                listed.extend(
                    self.objects.list("ready")?.into_iter().filter(|name| !name.starts_with('.')),
                );
                continue;
            };
            let Some(hold) = turn
                .take()
                .map_or_else(|| self.locks.try_hold("consumer"), |hold| Ok(Some(hold)))?
            else {
                return Ok(None);
            };
            if let Some(bytes) = self.objects.get(&ready_key(&id))? {
                let envelope = codec::decode(&bytes)
                    .map_err(|error| error.at(self.objects.locate(&ready_key(&id))))?;
                return Ok(Some(Box::new(Taken {
                    objects: Arc::clone(&self.objects),
                    id,
                    envelope,
                    _turn: hold,
                })));
            }
            listed.pop_front();
            turn = Some(hold);
        }
    }
}

impl fmt::Debug for Spool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Spool").field(&self.objects).finish()
    }
}

struct Taken {
    objects: Arc<dyn Objects>,
    id: String,
    envelope: Envelope,
    _turn: Hold,
}

impl Delivery for Taken {
    fn id(&self) -> &str {
        &self.id
    }

    fn message(&self) -> &Message {
        &self.envelope.message
    }

    fn body(&self) -> Box<dyn Read + Send> {
        let Envelope { body_bytes: bytes, body_crc32: expected, .. } = self.envelope;
        let (objects, key) = (Arc::clone(&self.objects), body_key(&self.id));
        let body =
            Body { objects, key, offset: 0, bytes, crc32: crc32fast::Hasher::new(), expected };
        Box::new(BufReader::with_capacity(BUFFER_BYTES, body))
    }

    fn acknowledge(self: Box<Self>) -> Result<()> {
        self.objects.delete(&ready_key(&self.id))?;
        self.objects.delete(&body_key(&self.id))
    }

    fn set_aside(mut self: Box<Self>, why: &Error) -> Result<String> {
        self.envelope.error = Some(why.clone());
        let _ = self.objects.create(
            &format!("failed/{}", self.id),
            &codec::encode(&self.envelope)?,
            Persistence::Durable,
        )?;
        self.objects.delete(&ready_key(&self.id))?;
        Ok(self.objects.locate(&body_key(&self.id)))
    }
}

struct BodySink {
    upload: Box<dyn Upload>,
    bytes: u64,
    crc32: crc32fast::Hasher,
}

impl Write for BodySink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.upload.write(bytes).map_err(io::Error::other)?;
        self.crc32.update(bytes);
        self.bytes += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Its last bytes are withheld unless the whole has the right checksum.
struct Body {
    objects: Arc<dyn Objects>,
    key: String,
    offset: u64,
    bytes: u64,
    crc32: crc32fast::Hasher,
    expected: u32,
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let end = self.bytes.min(self.offset + buffer.len() as u64);
        let piece = self
            .objects
            .get_range(&self.key, self.offset..end)
            .map_err(io::Error::other)?
            .unwrap_or_default();
        self.crc32.update(&piece);
        self.offset += piece.len() as u64;
        if self.offset < end
            || (end == self.bytes && self.crc32.clone().finalize() != self.expected)
        {
            let damaged = format!(
                "the queued batch {} is missing or damaged",
                self.objects.locate(&self.key)
            );
            return Err(io::Error::other(
                ErrorName::StoreCorrupt.with(damaged).with_hint("send the batch again"),
            ));
        }
        buffer[..piece.len()].copy_from_slice(&piece);
        Ok(piece.len())
    }
}
