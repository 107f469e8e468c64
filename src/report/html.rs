//! html
pub fn render(
    _record: &crate::record::Record,
    _verdicts: &crate::judge::Verdicts,
) -> anyhow::Result<String> {
    anyhow::bail!("not written yet")
}
