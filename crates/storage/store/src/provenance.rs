//! Checks what a writer says about where a revision came from, before anything is written.

use tenter_core::{
    DataId, ErrorName, Result, Revision, Timestamp, Veil,
    history::{History, NoHistory, first_after_version, revision_of_version},
    sorted_dependencies,
};
use tenter_layout::Provenance;

/// Gives the provenance in its stored form.
pub(crate) fn checked(
    history: &dyn History,
    veil: &Veil,
    id: &DataId,
    head: Option<&Revision>,
    mut provenance: Provenance,
    now: Timestamp,
) -> Result<Provenance> {
    provenance.inputs = sorted_dependencies(id, provenance.inputs)?;
    let refuse = |why: String| Err(ErrorName::BackdateRefused.with(format!("{id}: {why}")));
    if let Some(version) = provenance.self_predecessor {
        revision_of_version(history, id, version)?;
    }
    for input in &provenance.inputs {
        let history = if veil.shows(&input.data_id) { history } else { &NoHistory };
        let carrier = revision_of_version(history, &input.data_id, input.version)?;
        if let Some(time) = provenance.backdate {
            let known = first_after_version(history, &carrier, input.version - 1)?.as_of;
            if time < known {
                return refuse(format!("{time} is before its input {}, of {known}", input.data_id));
            }
        }
    }
    match (provenance.backdate, head) {
        (Some(time), _) if time > now => refuse(format!("{time} is in the future")),
        (Some(time), _) if time.micros() <= 0 => refuse(format!("{time} is not after 1970-01-01")),
        (Some(_), Some(head)) if head.recorded_at.is_none() => {
            refuse(format!("revision {} was not imported, so no later one can be", head.revision))
        }
        (Some(time), Some(head)) if time <= head.as_of => {
            refuse(format!("{time} is not after revision {}, of {}", head.revision, head.as_of))
        }
        _ => Ok(provenance),
    }
}
