//! `downloads`: what a script asks for is fetched by engine, pinned, and served inside the sandbox.

mod builds;
mod files;
mod git;
mod travel;

use std::ops::Deref;

use crate::fetching::servers::{Server, file};
use crate::support::Project;

/// A project, and a server for the folder `site` beside it. `$SITE` is that server's address.
pub struct Site {
    project: Project,
    pub server: Server,
}

impl Deref for Site {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl Site {
    pub fn new() -> Self {
        let project = Project::new();
        let folder = project.root().join("site");
        project.write("../site/deps/a.txt", "one");
        Self::of(project, Server::new(move |request| file(&folder, request)))
    }

    pub fn of(project: Project, server: Server) -> Self {
        Self { project: project.with_variable("SITE", &server.address), server }
    }

    /// Defines the stage `app`, which may download from `$SITE/deps`.
    pub fn script(&self, tools: &str, script: &str) {
        let address = &self.server.address;
        self.define(&format!(
            "default = derivation('app', {script:?}, tools = [host_tools({tools})], env = {{'SITE': '{address}'}}, \
             downloads = ['{address}/deps'])"
        ));
    }

    /// Makes or extends a repository that is served as plain files. `c WORD` commits that word as `word.h`.
    pub fn repository(&self, name: &str, script: &str) -> String {
        self.sh(&format!(
            r##"mkdir -p ../work/{name} ../site/deps; cd ../work/{name}; git init -qb main
            export GIT_{{AUTHOR,COMMITTER}}_{{NAME=t,EMAIL=t@example.org}}
            c() {{ echo "#define WORD_{name} \"$1\"" > word.h; git add -A; git commit -qm "$1"; }}
            {script}
            rm -rf ../../site/deps/{name}.git; git clone -q --mirror --no-local . ../../site/deps/{name}.git
            git -C ../../site/deps/{name}.git update-server-info"##
        ))
    }
}
