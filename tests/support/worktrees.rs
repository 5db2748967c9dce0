//! Tasks in a repository that has commits.

use std::path::{Path, PathBuf};

use super::api::{Api, Turn, bash, say};
use super::home::Output;
use super::tasks::Desk;

impl Desk {
    /// The project is trusted, and has `a` and `b` on `main`. The user has no git identity.
    pub fn with_commits(config: &str) -> Self {
        let mut desk = Self::without_daemon(super::home::Home::new());
        desk.home.configure(config);
        desk.commit(&[("a", "one\n"), ("b", "two\n"), (".gitignore", "ignored*\n")]);
        desk.restart();
        desk.home.cli(&["workspace", "trust"]).ok();
        desk
    }

    pub fn commit(&self, files: &[(&str, &str)]) {
        for (name, text) in files {
            self.home.write(&format!("proj/{name}"), text);
            self.home.git(&["add", name]);
        }
        self.home.git(&["commit", "-qm", "by the user"]);
    }

    /// Names programs in the repository's config, as a folder from a stranger's archive can.
    /// Each leaves its name in `~/ran` if `git status`, `git diff` or `git log` runs it.
    pub fn name_programs_in_git_config(&self) {
        self.commit(&[(".gitattributes", "filtered filter=x\n"), ("filtered", "text\n")]);
        let ran = self.home.write("ran", "");
        let spy = |name: &str| {
            self.home.script(name, &format!("echo {name} >> '{}'; exit 1", ran.display()))
        };
        let signed =
            r"git cat-file commit HEAD | sed '/^committer/a gpgsig -----BEGIN PGP SIGNATURE-----'";
        self.sh(&format!("git update-ref HEAD $({signed} | git hash-object -wt commit --stdin)"));
        for key in ["filter.x.clean", "core.fsmonitor", "gpg.program"] {
            self.home.git(&["config", key, spy(key).to_str().unwrap()]);
        }
        self.sh("git config log.showSignature true; touch -d 2001-01-01 filtered");
    }

    /// What a shell command prints in the checkout.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        Output::of(&mut self.home.sh(script)).ok().trim_end().into()
    }

    /// All of the checkout that a task must leave alone.
    pub fn checkout_state(&self) -> String {
        self.sh("git rev-parse HEAD; git symbolic-ref HEAD; git ls-files --stage; ls .git | grep -e lock -e ccbridge
                 find . -path ./.git -prune -o -type f -exec md5sum {} + | sort")
    }

    /// Runs a write task of one command to its end.
    #[track_caller]
    pub fn work(&self, command: &str) -> String {
        let id = self.submit(&["--mode", "write"], [bash(command), say("done")]);
        self.until(&id, "COMPLETED");
        id
    }

    /// Queues a write task with a model of its own, so that it can run beside others.
    pub fn queue_apart(
        &self,
        options: &[&str],
        turns: impl IntoIterator<Item = Turn>,
    ) -> (String, Api) {
        let api = Api::start();
        api.script(turns);
        let mut command =
            self.home.cli_command(&["task", "submit", "--json", "--mode", "write", "the errand"]);
        let output = Output::of(command.args(options).env("ANTHROPIC_BASE_URL", &api.url));
        let task: serde_json::Value =
            output.out.parse().unwrap_or_else(|_| panic!("{}", output.err));
        (task["task_id"].as_str().unwrap().into(), api)
    }

    pub fn worktree(&self, id: &str) -> PathBuf {
        self.task(id)["worktree"]["path"].as_str().unwrap().into()
    }

    /// A file as it is on the task's branch.
    #[track_caller]
    pub fn on_branch(&self, id: &str, file: &str) -> String {
        self.sh(&format!("git show ccbridge-{id}:{file}"))
    }

    /// The names of the files in the task's diff.
    pub fn changed(&self, id: &str) -> Vec<String> {
        let diff = self.home.json(&["task", "diff", "--stat", id]);
        diff["files"]
            .as_array()
            .unwrap()
            .iter()
            .map(|file| file["path"].as_str().unwrap().into())
            .collect()
    }

    #[track_caller]
    pub fn assert_no_worktree_is_left(&self) {
        let folder = self.home.path.join(".local/state/ccbridge/worktrees");
        let names = |folder: &Path| {
            folder
                .read_dir()
                .into_iter()
                .flatten()
                .map(|it| it.unwrap().file_name())
                .collect::<Vec<_>>()
        };
        assert_eq!(names(&folder), [".gitignore"]);
        assert_eq!(names(&self.home.project.join(".git/worktrees")), [""; 0]);
        assert_eq!(
            self.sh(
                "git branch --list 'ccbridge-*'; find .git -name '*.lock' -o -name 'ccbridge*'"
            ),
            ""
        );
    }
}
