//! Translates a Pachyderm pipeline spec with a cron input into a Pipeline.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tidemill_model::{Command, Duration, SqlRun};

use crate::fault::Step;
use crate::{Fault, typed};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a mapping")]
struct Spec {
    pipeline: Named,
    transform: Transform,
    input: Input,
    description: Option<String>,
    #[serde(default)]
    metadata: Metadata,
    #[serde(alias = "job_timeout")]
    job_timeout: Option<Duration>,
    #[serde(alias = "datum_timeout")]
    datum_timeout: Option<Duration>,
    /// Protocol Buffers write such a number as text.
    #[serde(alias = "datum_tries")]
    datum_tries: Option<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping with a name")]
struct Named {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a mapping")]
struct Metadata {
    labels: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase", expecting = "a mapping")]
struct Transform {
    image: Option<String>,
    cmd: Vec<String>,
    stdin: Vec<String>,
    env: BTreeMap<String, String>,
    secrets: Vec<Secret>,
    #[serde(alias = "working_dir")]
    working_dir: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase", expecting = "a mapping")]
struct Secret {
    name: String,
    key: String,
    #[serde(alias = "env_var")]
    env_var: String,
    #[serde(alias = "mount_path")]
    mount_path: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping with a cron input")]
struct Input {
    cron: Cron,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping with a name and a spec")]
struct Cron {
    name: String,
    spec: String,
    repo: Option<String>,
    start: Option<String>,
    #[serde(default)]
    overwrite: bool,
}

/// Fields that change what a pipeline does, by the mapping that holds them, with what to do instead.
const REFUSED: [(&str, &str, &str); 7] = [
    (
        "input",
        "pfs cross union join group git",
        "only a `cron` input is taken; to follow another pipeline, use `after`",
    ),
    ("transform", "errcmd errstdin acceptreturncode", "handle the failure in the command itself"),
    ("transform", "user", "remove it; a command runs as the server's user"),
    ("transform", "dockerfile build", "remove it; a command runs on the host"),
    ("", "egress s3out", "write the data from the command, or with a sync"),
    ("", "service spout tfjob determined", "remove it; a command runs once for each tick"),
    ("", "podspec podpatch", "remove it; a command runs on the host"),
];

/// Fields that only say where and how fast Pachyderm runs a pipeline.
const WITHOUT_EFFECT: [(&str, &str); 5] = [
    (
        "",
        "parallelismspec resourcerequests resourcelimits sidecarresourcerequests sidecarresourcelimits schedulingspec \
         tolerations autoscaling standby datumsetspec chunkspec hashtreespec cachesize maxqueuesize enablestats salt \
         reprocess reprocessspec update outputbranch speccommit maximumexpecteduptime",
    ),
    ("pipeline", "project"),
    ("metadata", "annotations"),
    ("transform", "imagepullsecrets debug memoryvolume datumbatching"),
    ("input.cron", "project commit"),
];

pub(crate) fn is_spec(value: &Value) -> bool {
    ["apiVersion", "kind", "spec"].iter().all(|ours| value.get(ours).is_none())
        && ["pipeline", "transform"].iter().any(|theirs| value.get(theirs).is_some())
}

/// Takes out the fields that have no counterpart here, and those that are as good as unset.
fn sift(path: &str, fields: &mut Map<String, Value>, notes: &mut Vec<String>) -> Result<(), Fault> {
    for (name, mut value) in std::mem::take(fields) {
        let (place, plain) = (format!("{path}.{name}"), name.replace('_', "").to_ascii_lowercase());
        let (place, is_in) = (place.trim_start_matches('.'), |within, names: &str| {
            within == path && names.split(' ').any(|it| it == plain)
        });
        let refusal = REFUSED.iter().find(|it| is_in(it.0, it.1));
        let is_left_out = refusal.is_some() || WITHOUT_EFFECT.iter().any(|it| is_in(it.0, it.1));
        if value.is_null() || value == "" || is_left_out && [json!(false), json!([])].contains(&value) {
            continue;
        } else if let Some((.., remedy)) = refusal {
            return Err(Fault::invalid(place, "tidemill has nothing like it", remedy));
        } else if WITHOUT_EFFECT.iter().any(|it| is_in(it.0, it.1)) {
            notes.push(format!("{place} has no effect here"));
            continue;
        } else if let Some(inner) = value.as_object_mut().filter(|_| name != "env" && name != "labels") {
            sift(place, inner, notes)?;
        }
        fields.insert(name, value);
    }
    Ok(())
}

pub(crate) fn translate(mut value: Value, ignore_image: bool, notes: &mut Vec<String>) -> Result<Value, Fault> {
    value.as_object_mut().map_or(Ok(()), |fields| sift("", fields, notes))?;
    let Spec {
        pipeline,
        transform,
        input: Input { cron },
        description,
        metadata,
        job_timeout,
        datum_timeout,
        datum_tries,
    } = typed(None, value)?;
    let is_built_in = SqlRun::of(&Command::Program(transform.cmd.clone())).is_some();
    match &transform.image {
        Some(image) if !is_built_in && !ignore_image => {
            let remedy = "if the host has what the command needs, pass --ignore-image";
            return Err(Fault::invalid("transform.image", format!("the command would run on the host, and not in {image}"), remedy));
        }
        Some(image) if !is_built_in => notes.push(format!(
            "the command runs on the host, and not in {image}; /pfs inside script files is not mapped, so use $TIDEMILL_PFS there"
        )),
        _ => {}
    }
    let tries = datum_tries.map_or(Ok(1), |tries| tries.to_string().trim_matches('"').parse::<u32>());
    let tries = tries.ok().filter(|tries| *tries <= 6);
    let tries = tries
        .ok_or_else(|| Fault::invalid("datumTries", "it is more than 6, or no whole number", "give one from 1 to 6"))?;
    let mut lowered = |what: &str, name: String| {
        let lower = name.to_ascii_lowercase();
        notes.extend((lower != name).then(|| format!("the {what} {name} is named {lower} here")));
        lower
    };
    let (name, repo) = (lowered("pipeline", pipeline.name), cron.repo.map(|repo| lowered("repo", repo)));
    let lines = transform.stdin.iter().map(|line| format!("{}\n", line.trim_suffix('\n')));
    let spec = json!({
        "schedule": {
            "name": "cron",
            "cron": cron.spec,
            "start": cron.start,
            "catchUp": "all",
            "overlap": "queue",
            "retry": { "attempts": tries.saturating_sub(1) },
            "ticks": { "input": cron.name, "repo": repo, "overwrite": cron.overwrite },
        },
        "command": transform.cmd,
        "stdin": lines.reduce(|all, line| all + &line),
        "env": environment(&transform, notes)?,
        "dir": transform.working_dir,
        "timeout": job_timeout.into_iter().chain(datum_timeout).filter(|limit| limit.nanos() > 0).min_by_key(|limit| limit.nanos()),
    });
    let metadata = json!({ "name": name, "description": description, "labels": metadata.labels });
    Ok(
        json!({ "apiVersion": tidemill_model::Document::API_VERSION, "kind": "Pipeline", "metadata": metadata, "spec": spec }),
    )
}

/// A secret here has one value, so each key of a secret with several becomes a secret of its own.
fn environment(
    Transform { env, secrets, .. }: &Transform,
    notes: &mut Vec<String>,
) -> Result<Map<String, Value>, Fault> {
    let mut all: Map<_, _> = env.iter().map(|(name, value)| (name.clone(), json!(value))).collect();
    for (at, Secret { name, key, env_var, mount_path }) in secrets.iter().enumerate() {
        if name.is_empty() {
            notes.push(format!("{env_var} is left unset, since its secret has no name"));
            continue;
        }
        if !mount_path.is_empty() || env_var.is_empty() {
            let fault = Fault::invalid("mountPath", "a secret can't be mounted", "give it an `envVar` and a `key`");
            return Err(fault.in_item(at).under("transform.secrets"));
        }
        let has_others = secrets.iter().any(|other| other.name == *name && other.key != *key);
        let ours =
            if has_others { format!("{name}-{key}") } else { name.clone() }.to_ascii_lowercase().replace('.', "-");
        notes.push(format!("{env_var} is read from the secret {ours}, which `tidemill secret set {ours}` stores"));
        all.insert(env_var.clone(), json!({ "secret": ours }));
    }
    Ok(all)
}

/// Moves a fault from a field of the Pipeline to the field that it was made from.
pub(crate) fn blame(fault: Fault) -> Fault {
    const ORIGINS: [(&str, &str); 10] = [
        ("metadata.name", "pipeline.name"),
        ("spec.schedule.cron", "input.cron.spec"),
        ("spec.schedule.start", "input.cron.start"),
        ("spec.schedule.ticks.input", "input.cron.name"),
        ("spec.schedule.ticks.repo", "input.cron.repo"),
        ("spec.command", "transform.cmd"),
        ("spec.stdin", "transform.stdin"),
        ("spec.env", "transform.env"),
        ("spec.dir", "transform.workingDir"),
        ("spec", "input.cron"),
    ];
    let fields: Vec<_> = fault
        .path
        .iter()
        .filter_map(|step| if let Step::Field(name) = step { Some(name.as_str()) } else { None })
        .collect();
    let path = fields.join(".");
    Fault::new(ORIGINS.iter().find(|(ours, _)| path.starts_with(ours)).map_or("", |it| it.1), fault.error)
}
