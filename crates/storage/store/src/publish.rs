//! The commit protocol. The numbered steps are those of "Publishing" in `docs/format.md`.

use std::sync::Arc;

use tenter_core::{
    DataId, Error, ErrorKind, ErrorName, FORMAT_VERSION, Result, Revision, Timestamp, codec,
    declaration::SchemaRule,
};
use tenter_layout::{
    Attempt, Commit, CommitKind, FrameWriter, Manifest, Provenance, Rows, StoredVersion, Versions,
    schema,
};
use tenter_token::Admission;

use crate::{
    Store, documents,
    head::{Head, Log},
    provenance,
};

/// How many versions left by dead or racing writers an attempt steps over.
const MAX_VERSION_STEPS: u64 = 10_000;

pub(crate) struct Publication<'a> {
    store: &'a Store,
    admission: Admission,
    log: Log<'a>,
    head: Head,
    repaired: u64,
    provenance: Provenance,
    attempt: String,
    parts: FrameWriter,
    output: Option<StoredVersion>,
}

impl<'a> Publication<'a> {
    pub(crate) fn begin(
        store: &'a Store,
        admission: &Admission,
        id: &DataId,
        provenance: Provenance,
    ) -> Result<Self> {
        let (env, log) = (&store.env, store.log(id)?);

        // 1. Find the head, and repair the indexes from any slots ahead of them.
        let head = log.find_head()?;
        let (repaired, head) = (head.unindexed(), log.repair(head)?);

        let previous = head.revision.as_deref();
        let provenance = provenance::checked(store, id, previous, provenance, env.clock.now())?;
        let mut random = [0; 8];
        env.entropy.fill(&mut random)?;
        let attempt = format!("{:016x}", u64::from_be_bytes(random));
        let stem = format!("{:019}-{attempt}", slot_after(previous));
        let parts = FrameWriter::new(Arc::clone(&env.objects), log.keys.clone(), env.parts, stem);
        let admission = admission.clone();
        Ok(Self { store, admission, log, head, repaired, provenance, attempt, parts, output: None })
    }

    fn stage(&mut self, output: StoredVersion) -> Result<()> {
        self.store.env.rules.check(&output).inspect_err(|_| self.discard())?;
        self.output = Some(output);
        Ok(())
    }

    /// Names the new output by creating its manifest. Gives the version and the checksum.
    fn claim_version(&self, output: &StoredVersion) -> Result<(u64, u32)> {
        let previous = self.head.revision.as_deref();
        let clock_ms = u64::try_from(self.store.env.clock.now().micros() / 1_000).unwrap_or(0);
        let mut manifest = Manifest {
            format_version: FORMAT_VERSION,
            data_id: self.log.id.clone(),
            version: clock_ms.max(previous.map_or(0, |head| head.output_version) + 1),
            revision: slot_after(previous),
            attempt: self.attempt.clone(),
            contents: output.contents().clone(),
        };
        for _ in 0..MAX_VERSION_STEPS {
            let (key, body) = (self.log.keys.manifest(manifest.version), codec::encode(&manifest)?);
            if documents::claim(self.log.objects, &key, &body)? {
                return Ok((manifest.version, crc32fast::hash(&body)));
            }
            manifest.version += 1;
        }
        Err(ErrorName::StoreUnavailable.with(format!("{}: no version is free", self.log.id)))
    }

    fn next_revision(&self, output_version: u64) -> Revision {
        let previous = self.head.revision.as_deref();
        let Provenance { inputs, self_predecessor, recipe, backdate } = self.provenance.clone();
        let now = self.store.env.clock.now();
        let earliest = Timestamp::from_micros(previous.map_or(0, |head| head.as_of.micros()) + 1);
        let as_of = backdate.unwrap_or(now).max(earliest);
        let (id, slot) = (self.log.id.clone(), slot_after(previous));
        let mut revision =
            Revision::new(id, slot, output_version, inputs, as_of).following(previous);
        revision.self_predecessor = self_predecessor;
        revision.recipe = recipe;
        revision.recorded_at = backdate.map(|_| now);
        revision
    }

    /// Removes the attempt's data, once it is certain that no revision names it.
    fn withdraw(&mut self, revision: &Revision) {
        if self.output.is_some() {
            let _ = self.log.objects.delete(&self.log.keys.manifest(revision.output_version));
        }
        self.discard();
    }

    /// Handles a commit whose write failed. Its data stays unless the slot is surely not ours.
    fn settle_failure(&mut self, revision: &Revision, error: Error) -> Error {
        let key = self.log.keys.revision(revision.revision);
        if error.name().kind() != ErrorKind::Transient && self.log.objects.size(&key) == Ok(None) {
            self.withdraw(revision);
            return error;
        }
        self.parts.keep();
        error.with_hint(format!(
            "revision {} may have been accepted; look for version {} in `tenter log` before you retry",
            revision.revision, revision.output_version
        ))
    }
}

impl Attempt for Publication<'_> {
    fn head(&self) -> Option<&Arc<Revision>> {
        self.head.revision.as_ref()
    }

    fn repaired(&self) -> u64 {
        self.repaired
    }

    fn write(&mut self, rows: Rows) -> Result<StoredVersion> {
        self.discard();
        let (env, id) = (&self.store.env, self.log.id.clone());
        let rule = env.rules.schema_rule(&id);
        let declared = match self.head().filter(|_| rule != SchemaRule::Free) {
            Some(head) => {
                let fixed = self.store.open(&self.admission, head)?;
                schema::admit(rule, fixed.schema(), rows.schema()).map_err(|error| error.at(&id))?
            }
            None => Arc::clone(rows.schema()),
        };

        // 2. Write the data. It gets its version at the commit, when the clock is fresh.
        let contents = self.parts.write(&declared, rows).map_err(|error| error.at(&id))?;
        let output =
            StoredVersion::open(&self.admission, &env.objects, &self.log.keys, id, contents)?;
        self.stage(output.clone())?;
        Ok(output)
    }

    fn reuse(&mut self, earlier: &Revision) -> Result<()> {
        self.discard();
        let accepted = self.log.accepted(earlier.revision)?;
        let output = self.store.open(&self.admission, &accepted)?;
        output.parts().iter().try_for_each(|part| part.check_present())?;
        self.stage(output)
    }

    fn discard(&mut self) {
        self.output = None;
        self.parts.delete();
    }

    fn commit(mut self: Box<Self>) -> Result<Commit> {
        let id = self.log.id.clone();
        let (revision, kind) = match (&self.output, &self.head.revision) {
            (Some(output), _) => {
                let (version, checksum) = self.claim_version(output)?;
                let mut revision = self.next_revision(version);
                revision.manifest_crc32 = Some(checksum);
                (revision, CommitKind::Published { rows: output.contents().rows })
            }
            // 3. With no new output, stop unless the inputs or the recipe differ from the head's.
            (None, Some(head)) => {
                let mut revision = self.next_revision(head.output_version);
                revision.manifest_crc32 = head.manifest_crc32;
                revision.self_predecessor = revision.self_predecessor.or(head.self_predecessor);
                revision.recipe = revision.recipe.or_else(|| head.recipe.clone());
                if (&revision.dependencies, &revision.recipe) == (&head.dependencies, &head.recipe)
                {
                    return Ok(Commit::new(Arc::clone(head), CommitKind::Unchanged));
                }
                (revision, CommitKind::Acknowledged)
            }
            (None, None) => {
                return Err(
                    ErrorName::NothingToAcknowledge.with(format!("{id} has no version yet"))
                );
            }
        };

        // 4. Create the slot. This is the commit, and all that it names is already durable.
        let slot = self.log.keys.revision(revision.revision);
        match codec::encode(&revision)
            .and_then(|body| documents::claim(self.log.objects, &slot, &body))
        {
            Ok(true) => self.parts.keep(),
            // 5. A loser drops its attempt. Its output was made for a head that is gone.
            Ok(false) => {
                self.withdraw(&revision);
                return Err(ErrorName::PublicationLost
                    .with(format!("{id}: another writer took revision {}", revision.revision)));
            }
            Err(error) => return Err(self.settle_failure(&revision, error)),
        }

        // 6. Both indexes are derived. If this fails the commit stands, and the next one repairs.
        let _ = self.log.index(&revision, self.head.latest);
        Ok(Commit::new(Arc::new(revision), kind))
    }
}

fn slot_after(head: Option<&Revision>) -> u64 {
    head.map_or(1, |head| head.revision + 1)
}
