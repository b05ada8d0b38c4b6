use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tenter_core::{
    DataId, Error, ErrorName, FORMAT_VERSION, Result, Revision, Veil,
    audit::{AuditLog, Audited, Read},
    codec::{self, Document},
    history::History,
    keys::{DatasetKeys, StoreKeys, decode_segment},
    ports::{Clock, Entropy, Locks, Objects},
};
use tenter_layout::{
    Attempt, Body, FrameWriter, Manifest, ManifestBody, PartSettings, Provenance, Rules,
    StoredVersion, Versions, landed::Folder,
};
use tenter_token::{Action, Admission, TrustedIssuers, Verifier};

use crate::{
    access::Soundness, ancestry::Ancestry, documents, head::Log, policies::Policies,
    publish::Publication, shared::Shared,
};

const FORMAT_OBJECT: &str = "format";
const ISSUERS_OBJECT: &str = "issuers";
const POLICIES_OBJECT: &str = "policies";

/// Everything that a store is given from outside.
#[derive(Clone)]
pub struct Environment {
    pub objects: Arc<dyn Objects>,
    /// Names one environment among those that share a location. May be empty.
    pub prefix: String,
    pub clock: Arc<dyn Clock>,
    pub entropy: Arc<dyn Entropy>,
    pub parts: PartSettings,
    pub rules: Arc<dyn Rules>,
    pub locks: Arc<dyn Locks>,
    /// How long a landing waits for the lock, or for one earlier run.
    pub lock_patience: Duration,
    pub audit: Option<Arc<dyn AuditLog>>,
}

/// Marks a location as a store, and says which format it is in.
#[derive(Serialize, Deserialize)]
struct Format {
    format_version: u32,
}

impl Document for Format {
    const KIND: Option<&'static str> = Some("store");

    fn fault(&self) -> Option<String> {
        None
    }
}

pub struct Store {
    pub(crate) env: Environment,
    keys: StoreKeys,
    issuers: Shared<Verifier>,
    pub(crate) policies: Shared<Policies>,
    pub(crate) ancestry: Ancestry,
    pub(crate) soundness: Soundness,
}

impl Store {
    /// Opens the store, first making it if it is absent. An existing store keeps its own issuers.
    pub fn create(env: Environment, issuers: &TrustedIssuers) -> Result<Self> {
        let keys = StoreKeys::new(&env.prefix, env.objects.max_name_bytes())?;
        let format = codec::encode(&Format { format_version: FORMAT_VERSION })?;
        // The marker comes last, so that a store which has it is whole.
        for (name, body) in [
            (ISSUERS_OBJECT, codec::encode(issuers)?),
            (POLICIES_OBJECT, codec::encode(&Self::new_policies(&env)?)?),
            (FORMAT_OBJECT, format),
        ] {
            documents::claim(&*env.objects, &keys.store_object(name), &body)?;
        }
        Self::open(env)
    }

    pub fn open(env: Environment) -> Result<Self> {
        let keys = StoreKeys::new(&env.prefix, env.objects.max_name_bytes())?;
        let (issuers, policies) = (
            Shared::new(keys.store_object(ISSUERS_OBJECT)),
            Shared::new(keys.store_object(POLICIES_OBJECT)),
        );
        let store = Self {
            env,
            keys,
            issuers,
            policies,
            ancestry: Ancestry::default(),
            soundness: Soundness::default(),
        };
        let _: Format =
            documents::read(&*store.env.objects, &store.keys.store_object(FORMAT_OBJECT))?
                .ok_or_else(|| store.absent(FORMAT_OBJECT))?;
        store.verifier().map(|_| store)
    }

    fn absent(&self, name: &str) -> Error {
        let location = self.env.objects.locate(&self.keys.store_object(name));
        ErrorName::StoreAbsent.with(format!("there is no store here: {location} is missing"))
    }

    fn verifier(&self) -> Result<Arc<Verifier>> {
        self.issuers
            .read(&*self.env.objects, |issuers| Verifier::new(&issuers))?
            .ok_or_else(|| self.absent(ISSUERS_OBJECT))
    }

    pub fn admit(&self, token: &str) -> Result<Admission> {
        self.verifier()?.admit(token, self.env.clock.now())
    }

    /// Records that a reader was turned away before it had named any dataset.
    pub fn audit_refusal(&self, error: &Error) {
        Audited::new(self.env.audit.clone(), Read { action: "admit", ..Read::default() })
            .read
            .outcome = error.name().as_str();
    }

    /// Refuses an admission that another store gave, or whose token has since expired or been revoked.
    pub fn check(&self, admission: &Admission) -> Result<()> {
        self.verifier()?.check(admission, self.env.clock.now())
    }

    pub fn change_issuers(
        &self,
        admission: &Admission,
        change: impl Fn(&mut TrustedIssuers) -> Result<()>,
    ) -> Result<()> {
        self.check(admission)?;
        admission.require_admin("changing keys and revocations")?;
        self.issuers.update(&*self.env.objects, |issuers: Option<TrustedIssuers>| {
            let (mut issuers, now) =
                (issuers.ok_or_else(|| self.absent(ISSUERS_OBJECT))?, self.env.clock.now());
            change(&mut issuers)?;
            // A day's margin is for readers whose clocks are behind.
            issuers.revoked.retain(|revoked| {
                revoked.expires.is_none_or(|expires| now.since(expires).as_secs() < 86_400)
            });
            Ok(issuers)
        })
    }

    /// The content with no policy applied. It is for the store's own use, and for an admin's.
    pub(crate) fn open_whole(
        &self,
        admission: &Admission,
        revision: &Revision,
    ) -> Result<StoredVersion> {
        let folder = self.folder(&revision.data_id)?;
        let body = match revision.commit_seq {
            Some(_) => Body::Landed(manifest(&folder, revision)?),
            None => Body::Published(manifest(&folder, revision)?),
        };
        StoredVersion::open(admission, folder, revision.data_id.clone(), body)
    }

    /// The ids that have a folder, sorted. One whose first writer died has no revision yet.
    pub fn ids(&self) -> Result<Vec<DataId>> {
        let names = self.env.objects.list(self.keys.root())?;
        let mut ids: Vec<_> = names.iter().filter_map(|name| decode_segment(name)).collect();
        ids.sort();
        Ok(ids)
    }

    /// Refuses an id that is too long for this store.
    pub fn dataset_keys(&self, id: &DataId) -> Result<DatasetKeys> {
        self.keys.dataset(id)
    }

    pub(crate) fn log(&self, id: &DataId) -> Result<Log<'_>> {
        Ok(Log { objects: &*self.env.objects, id: id.clone(), keys: self.keys.dataset(id)? })
    }

    pub(crate) fn folder(&self, id: &DataId) -> Result<Folder> {
        Ok(Folder { objects: Arc::clone(&self.env.objects), keys: self.keys.dataset(id)? })
    }

    /// A random name for one try, and the writer of its files. Theirs start with `stem` and
    /// `number`, which tell a collector when the try can no longer win.
    pub(crate) fn start_attempt(
        &self,
        id: &DataId,
        stem: &str,
        number: u64,
    ) -> Result<(String, FrameWriter)> {
        let attempt = self.env.entropy.name()?;
        let writer = FrameWriter::new(
            self.folder(id)?,
            self.env.parts,
            format!("{stem}{number:019}-{attempt}"),
        );
        Ok((attempt, writer))
    }
}

fn manifest<C: ManifestBody>(folder: &Folder, revision: &Revision) -> Result<C> {
    let key = folder.keys.manifest(revision.output_version);
    let manifest: Manifest<C> = folder.document(&key, revision.manifest_crc32)?;
    if (&manifest.data_id, manifest.version) != (&revision.data_id, revision.output_version) {
        return Err(
            ErrorName::StoreCorrupt.with(format!("the manifest {key} disagrees with its key"))
        );
    }
    Ok(manifest.contents)
}

impl History for Store {
    fn head(&self, id: &DataId) -> Result<Option<Arc<Revision>>> {
        Ok(self.log(id)?.find_head()?.revision)
    }

    fn revision(&self, id: &DataId, number: u64) -> Result<Arc<Revision>> {
        self.log(id)?.accepted(number)
    }
}

impl Versions for Store {
    fn open(&self, admission: &Admission, revision: &Revision) -> Result<StoredVersion> {
        self.open_screened(admission, revision)
    }

    fn veil(&self, admission: &Admission, roots: &[DataId]) -> Result<Veil> {
        self.veil_over(admission, roots)
    }

    fn audit(
        &self,
        admission: &Admission,
        action: &'static str,
        datasets: Vec<DataId>,
    ) -> Result<Audited> {
        let Some(log) = &self.env.audit else { return Ok(Audited::new(None, Read::default())) };
        log.prepare().or_else(|error| if admission.is_admin() { Ok(()) } else { Err(error) })?;
        Ok(Audited::new(Some(Arc::clone(log)), admission.reading(action, datasets)))
    }

    fn begin(
        &self,
        admission: &Admission,
        id: &DataId,
        provenance: Provenance,
    ) -> Result<Box<dyn Attempt + '_>> {
        self.check(admission)?;
        admission.require(Action::Write, id)?;
        Ok(Box::new(Publication::begin(self, admission, id, provenance)?))
    }
}
