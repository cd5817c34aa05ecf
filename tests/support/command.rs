//! The `veilql` command, run as a user would.

use std::process::{Command, Stdio};

use super::{BINARY, GATEWAY_TOKEN, HOST_TOKEN, IMAGE, PASSPHRASE, Scratch};

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code().unwrap(),
            out: text(output.stdout),
            err: text(output.stderr),
        }
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.status, 0, "{self:?}");
        self
    }

    /// Asserts the status, that the message has `reason`, and that no row was printed.
    #[track_caller]
    pub fn failed(&self, status: i32, reason: &str) {
        assert!(
            self.status == status && self.err.contains(reason) && self.out.is_empty(),
            "{self:?}"
        );
    }
}

impl Scratch {
    /// With an empty database, which the command has made.
    pub fn initialised() -> Self {
        let scratch = Self::new();
        assert!(scratch.run(&["init", "db"]).succeeded().err.contains("back that file up"));
        scratch
    }

    /// Runs in the scratch folder, where the store is `db`.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command.args(arguments).current_dir(self.path("")).stdin(Stdio::null());
        command
            .env("VEILQL_PASSPHRASE", PASSPHRASE)
            .env("VEILQL_KEYRING", "keyring")
            .env("VEILQL_STATE", "state")
            .env("VEILQL_TOKEN", HOST_TOKEN)
            .env("VEILQL_GATEWAY_TOKEN", GATEWAY_TOKEN);
        for name in ["KEY_COMMAND", "RECOVERY_KEY", "TLS_CA", "PCCS", "SGX_POLICY", "JOINT_TOKEN"] {
            command.env_remove(format!("VEILQL_{name}"));
        }
        // Never the machine's own quoting service.
        command.env("VEILQL_AESM_SOCKET", "aesm");
        if ["emulated", "sgx", "doctor", "measure"].iter().any(|word| arguments.contains(word)) {
            command.env("VEILQL_ENCLAVE_IMAGE", &*IMAGE);
        }
        command
    }

    /// Gives a program that starts the command the same folder and variables.
    pub fn wrap<'a>(&self, program: &'a mut Command) -> &'a mut Command {
        for (name, value) in self.command(&[]).get_envs() {
            match value {
                Some(value) => program.env(name, value),
                None => program.env_remove(name),
            };
        }
        program.current_dir(self.path(""))
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        Ran::of(&mut self.command(arguments))
    }

    /// Runs `bash` as [`Self::command`] would the command, which is on its path.
    pub fn shell(&self, script: &str) -> Ran {
        let folder = std::path::Path::new(BINARY).parent().unwrap().display();
        let path = format!("{folder}:{}", std::env::var("PATH").unwrap());
        Ran::of(self.wrap(Command::new("bash").args(["-ec", script]).env("PATH", path)))
    }

    pub fn sql(&self, script: &str) -> Ran {
        self.run(&["sql", "db", "--format", "csv", "-c", script])
    }
}
