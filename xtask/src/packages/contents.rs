//! What a published package must hold.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use cargo_metadata::Package;

/// Checks `package`, which is unpacked in `directory`.
pub(super) fn check(package: &Package, directory: &Path) -> Result<()> {
    let Package { name, description, license, keywords, categories, features, .. } = package;
    let text = |file| fs::read_to_string(directory.join(file)).unwrap_or_default();
    let requirements = [
        ("a description", description.is_some()),
        ("a licence", license.is_some()),
        ("keywords", !keywords.is_empty()),
        ("categories", !categories.is_empty()),
        ("a README of its own", text("README.md").starts_with(&format!("# {name}\n"))),
        ("the MIT licence's text", text("LICENSE-MIT").contains("Permission is hereby granted")),
        ("the Apache licence's text", text("LICENSE-APACHE").contains("Version 2.0")),
    ];
    for (what, is_there) in requirements {
        ensure!(is_there, "the package {name} lacks {what}");
    }

    // The facade's README keeps to one screen, and leaves its features to the manual.
    let page = if **name == super::FACADE { "docs/embedding.md" } else { "README.md" };
    for feature in features.keys().filter(|feature| *feature != "default") {
        let is_listed = text(page).contains(&format!("`{feature}`"));
        ensure!(is_listed, "{name}'s {page} does not list its feature `{feature}`");
    }
    Ok(())
}
