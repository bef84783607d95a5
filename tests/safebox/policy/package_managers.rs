//! The real pnpm, Yarn and Bun: offline inside from a warm cache, then on the host after `commit`.

use super::toolchains::{publish_package, run_offline, with_registry};
use super::{CANARY, test_tool};
use crate::harness::World;

/// What one program does on each side. `inside` and `after` must each print 42.
pub struct RoundTrip<'a> {
    /// Goes before each of the others, on the host.
    pub setup: &'a str,
    /// Has a registry at `$REGISTRY`. The others have none.
    pub warm: &'a str,
    pub inside: &'a str,
    pub after: &'a str,
    /// Stays as it is on the host.
    pub cache: &'a str,
}

impl RoundTrip<'_> {
    #[track_caller]
    pub fn check(&self, world: &World) {
        let Self {
            setup, warm, after, ..
        } = self;
        with_registry(world, &format!("{setup}\n{warm}"));
        assert_eq!(run_offline(world, setup, self.inside, self.cache), "42\n");
        world
            .sh(&format!("{setup}\nsafebox commit\n{after}"))
            .prints("42\n");
    }
}

fn link(installed: &str, program: &str, name: &str) -> String {
    let program = test_tool(installed).join("node_modules").join(program);
    format!(
        "mkdir -p ~/bin; ln -sf {} ~/bin/{name}; PATH=~/bin:$PATH",
        program.display()
    )
}

const USE_IT: &str = "node -e 'require(\"dep\")'";

#[test]
fn pnpm_takes_the_hosts_node_modules_and_the_host_takes_its() {
    for program in ["pnpm/pnpm", "pnpm10/bin/pnpm.cjs"] {
        for own_store in ["", "pnpm config set -g store-dir ~/elsewhere"] {
            let again = format!("(pnpm remove dep && pnpm add --offline dep) >&2; {USE_IT}");
            RoundTrip {
                setup: &(link("js", program, "pnpm") + "; PATH=$PATH:~/.local/share/pnpm/bin"),
                warm: &format!("{}\n{own_store}\npnpm add dep", publish_package()),
                inside: &again,
                after: &again.replace("remove dep", "remove --config.offline=true dep"),
                cache: "$(cd ~/app; ~/bin/pnpm store path)",
            }
            .check(&World::new());
        }
    }
}

#[test]
fn yarn_installs() {
    let install = format!("yarn install --offline >&2; {USE_IT}");
    RoundTrip {
        setup: &link("js", "yarn/bin/yarn.js", "yarn"),
        warm: &format!(
            "{}\nprintf 'registry \"%s\"\\ndisable-self-update-check true\\n' $REGISTRY > ~/.yarnrc
             yarn add dep; rm -r node_modules",
            publish_package()
        ),
        inside: &install,
        after: &install,
        cache: "~/.cache/yarn",
    }
    .check(&World::new());
}

#[test]
fn later_yarn_installs() {
    let install = format!("yarn install --immutable >&2; yarn {USE_IT}");
    RoundTrip {
        setup: &link("berry", "@yarnpkg/cli-dist/bin/yarn.js", "yarn"),
        warm: &format!(
            "{}\nprintf 'npmRegistryServer: %s\\nnpmAuthToken: {CANARY}\\nenableTelemetry: false\\n' $REGISTRY > ~/.yarnrc.yml
             echo 'unsafeHttpWhitelist: [127.0.0.1]' >> ~/.yarnrc.yml; yarn add dep; rm -r .pnp.* .yarn",
            publish_package()
        ),
        inside: &install,
        after: &install,
        cache: "~/.yarn",
    }
    .check(&World::new());
}

#[test]
fn bun_installs() {
    let install = "bun install --frozen-lockfile >&2; bun -e 'require(\"dep\")'";
    RoundTrip {
        setup: &link("js", ".bin/bun", "bun"),
        warm: &format!(
            "{}\nrm ~/.npmrc; echo \"install.registry = {{ url = '$REGISTRY', token = '{CANARY}' }}\" > ~/.bunfig.toml
             bun add dep; rm -r node_modules",
            publish_package()
        ),
        inside: install,
        after: install,
        cache: "~/.bun",
    }
    .check(&World::new());
}
