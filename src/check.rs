//! `ringmq check`

use anyhow::Result;
use ringmq_access::Policy;
use ringmq_http_gateway::ApiKeys;

use crate::config::Source;
use crate::cores;

/// Binds nothing and writes nothing, so it can run beside the broker.
pub fn run(source: &Source) -> Result<String> {
    let config = source.load()?;
    cores::choose(config.node.cores.as_deref())?;
    config.load_access(&Policy::default())?;
    config.api_key.bootstrap_file.as_deref().map(ApiKeys::check_file).transpose()?;
    let warning = config.warning().map(|warning| format!("Warning: {warning}.\n"));
    Ok(warning.unwrap_or_default() + "The configuration is valid.\n")
}
