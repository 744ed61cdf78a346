//! Hadoop's `*-site.xml` files.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

/// `fs.defaultFS` from `core-site.xml` in `$HADOOP_CONF_DIR`, or else in `$HADOOP_HOME/etc/hadoop`.
pub fn default_fs() -> Result<Option<String>> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let folder = variable("HADOOP_CONF_DIR").or_else(|| Some(variable("HADOOP_HOME")?.join("etc/hadoop")));
    let Some(path) = folder.map(|folder| folder.join("core-site.xml")).filter(|path| path.exists()) else {
        return Ok(None);
    };
    let is_default_fs = |(name, _): &(String, String)| name == "fs.defaultFS" || name == "fs.default.name";
    Ok(read_hadoop_conf(&path)?.into_iter().rfind(is_default_fs).map(|(_, value)| value.trim().to_owned()))
}

/// The properties of a conf file, in order.
pub fn read_hadoop_conf(path: &Path) -> Result<Vec<(String, String)>> {
    let read = || parse(&fs::read_to_string(path)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn parse(xml: &str) -> Result<Vec<(String, String)>> {
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let document = roxmltree::Document::parse_with_options(xml, options)?;
    let properties =
        document.descendants().filter(|node| node.has_tag_name("property")).filter_map(|property| {
            let text = |tag| {
                property
                    .children()
                    .find(|node| node.has_tag_name(tag))
                    .and_then(|node| node.text())
                    .or(property.attribute(tag))
            };
            Some((text("name")?.trim().to_owned(), text("value")?.to_owned()))
        });
    Ok(properties.collect())
}

#[test]
fn a_file_saved_on_windows_is_read() {
    let xml = "\u{feff}<?xml version=\"1.0\"?>\r\n<configuration>\r\n
        <property><value>1 &amp; 2</value><name> a\r\n</name></property>
        <!-- <property><name>comment</name><value>x</value></property> -->
        <property name='b' value='3'/></configuration>";
    assert_eq!(parse(xml).unwrap(), [("a".into(), "1 & 2".into()), ("b".into(), "3".into())]);
}
