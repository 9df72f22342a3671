//! `ringmq check`

use anyhow::{Result, ensure};
use ringmq_access::Policy;
use ringmq_http_gateway::ApiKeys;

use crate::config::Source;
use crate::cores;

/// Binds nothing and writes nothing, so it can run beside the broker.
pub fn run(source: &Source) -> Result<String> {
    let config = source.load()?;
    let cores = cores::choose(config.node.cores.as_deref())?;
    config.http.for_gateway().memory_limits(cores.len())?;
    let access = config.load_access(&Policy::default())?;
    config.api_key.bootstrap_file.as_deref().map(ApiKeys::check_file).transpose()?;
    let (mut errors, mut warnings) = (Vec::new(), Vec::from_iter(config.warning()));
    for (bind, problem) in access.date_problems() {
        let list = if problem.is_own { &mut errors } else { &mut warnings };
        list.push(format!("the listener on {bind}: {problem}"));
    }
    ensure!(errors.is_empty(), errors.join("\n"));
    let warnings: String = warnings.iter().map(|text| format!("Warning: {text}.\n")).collect();
    Ok(warnings + "The configuration is valid.\n")
}
