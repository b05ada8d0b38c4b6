use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tenter_core::{
    DataId, ErrorName, FORMAT_VERSION, Result, Revision,
    codec::{self, Document},
    history::History,
    keys::{DatasetKeys, StoreKeys, decode_segment},
    ports::{Clock, Entropy, Objects},
};
use tenter_layout::{Attempt, Manifest, PartSettings, Provenance, Rules, StoredVersion, Versions};
use tenter_token::{Admission, TrustedIssuers, Verifier};

use crate::{documents, head::Log, publish::Publication};

const FORMAT_OBJECT: &str = "format";
const ISSUERS_OBJECT: &str = "issuers";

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
    verifier: Verifier,
}

impl Store {
    /// Opens the store, first making it if it is absent. An existing store keeps its own issuers.
    pub fn create(env: Environment, issuers: &TrustedIssuers) -> Result<Self> {
        let keys = StoreKeys::new(&env.prefix, env.objects.max_name_bytes())?;
        let format = codec::encode(&Format { format_version: FORMAT_VERSION })?;
        // The marker comes last, so that a store which has it is whole.
        for (name, body) in [(ISSUERS_OBJECT, codec::encode(issuers)?), (FORMAT_OBJECT, format)] {
            documents::claim(&*env.objects, &keys.store_object(name), &body)?;
        }
        Self::open(env)
    }

    pub fn open(env: Environment) -> Result<Self> {
        let objects = &*env.objects;
        let keys = StoreKeys::new(&env.prefix, objects.max_name_bytes())?;
        let absent = |name: &str| {
            let location = objects.locate(&keys.store_object(name));
            ErrorName::StoreAbsent.with(format!("there is no store here: {location} is missing"))
        };
        let _: Format = documents::read(objects, &keys.store_object(FORMAT_OBJECT))?
            .ok_or_else(|| absent(FORMAT_OBJECT))?;
        let issuers = documents::read(objects, &keys.store_object(ISSUERS_OBJECT))?
            .ok_or_else(|| absent(ISSUERS_OBJECT))?;
        Ok(Self { verifier: Verifier::new(&issuers), keys, env })
    }

    pub fn admit(&self, token: &str) -> Result<Admission> {
        self.verifier.admit(token, self.env.clock.now())
    }

    /// Refuses an admission that another store gave.
    pub fn check(&self, admission: &Admission) -> Result<()> {
        self.verifier.check(admission)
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

    fn manifest(&self, keys: &DatasetKeys, revision: &Revision) -> Result<Manifest> {
        let key = keys.manifest(revision.output_version);
        let corrupt = |fault| ErrorName::StoreCorrupt.with(format!("the manifest {key} {fault}"));
        let bytes = self.env.objects.get(&key)?.ok_or_else(|| corrupt("is missing"))?;
        if revision.manifest_crc32.is_some_and(|sum| sum != crc32fast::hash(&bytes)) {
            return Err(corrupt("fails its checksum"));
        }
        let manifest: Manifest = codec::decode(&bytes).map_err(|error| error.at(&key))?;
        if (&manifest.data_id, manifest.version) != (&revision.data_id, revision.output_version) {
            return Err(corrupt("disagrees with its key"));
        }
        Ok(manifest)
    }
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
        self.check(admission)?;
        let keys = self.keys.dataset(&revision.data_id)?;
        let Manifest { data_id, contents, .. } = self.manifest(&keys, revision)?;
        StoredVersion::open(admission, &self.env.objects, &keys, data_id, contents)
    }

    fn begin(
        &self,
        admission: &Admission,
        id: &DataId,
        provenance: Provenance,
    ) -> Result<Box<dyn Attempt + '_>> {
        self.check(admission)?;
        Ok(Box::new(Publication::begin(self, admission, id, provenance)?))
    }
}
