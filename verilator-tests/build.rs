//! Verilates each design in [`MODELS`], and links them all.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

/// A name for `Design::new`, the top module, and its parameters.
type Model = (&'static str, &'static str, &'static [&'static str]);

/// `UENIC_MODELS=a,b` builds only some, which is quicker.
const MODELS: &[Model] = &[
    // The datapath, at each width that has logic of its own, and its blocks.
    ("datapath64", "uenic_datapath", &[]),
    ("datapath128", "uenic_datapath", &["DATA_BITS=128"]),
    ("datapath512", "uenic_datapath", &["DATA_BITS=512"]),
    ("burst_splitter", "uenic_burst_splitter", &[]),
    ("doorbells", "uenic_doorbells", &[]),
    ("fifo", "uenic_fifo", &[]),
    ("seal_checker", "uenic_seal_checker", &["DATA_BITS=256"]),
    // The card, and its other blocks.
    ("flash", "uenic_flash", &[]),
    ("bar_port", "uenic_bar_port", &[]),
    ("system", "uenic_system", &["CLOCK_PERIOD_PS=333333"]),
    #[cfg(feature = "card")]
    ("card", "uenic_card", CARD),
    #[cfg(feature = "card")]
    (BROKEN, "uenic_card", CARD),
];

/// The build that `cargo xtask synth` places, but for a quicker flash.
#[cfg(feature = "card")]
const CARD: &[&str] = &["SPI_HALF_PERIOD_CYCLES=1"];

/// The card with one register broken on purpose, to show that the tests would notice.
const BROKEN: &str = "broken_card";
const BREAKAGE: [&str; 2] =
    ["if (rst) param_dscp_control", "if (rst || restart) param_dscp_control"];

/// A module is found here by its file's name.
const SOURCE_FOLDERS: [&str; 3] = ["../rtl/generated", "../rtl", "../rtl/datapath"];

fn main() {
    let (verilator, core) = (tool("UENIC_VERILATOR"), tool("UENIC_VEXRISCV"));
    for folder in ["../rtl", "cpp"] {
        println!("cargo::rerun-if-changed={folder}");
    }
    println!("cargo::rerun-if-env-changed=UENIC_MODELS");
    let chosen = env::var("UENIC_MODELS").ok();
    let is_chosen = |name| chosen.as_ref().is_none_or(|all| all.split(',').any(|one| one == name));
    let models: Vec<_> = MODELS.iter().filter(|model| is_chosen(model.0)).collect();

    let root = run(Command::new(&verilator).args(["--getenv", "VERILATOR_ROOT"]));
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let build = Build { verilator, core, include: Path::new(root.trim()).join("include"), out };
    let objects: Vec<_> = thread::scope(|scope| {
        let runtime = scope.spawn(|| build.runtime(&models));
        let objects: Vec<_> = models.iter().flat_map(|model| build.model(model)).collect();
        objects.into_iter().chain(runtime.join().unwrap()).collect()
    });
    // Tells a saved state of this build of the card from that of another.
    let stamp = fs::read(build.out.join("card/fast.stamp")).unwrap_or_default();
    println!("cargo::rustc-env=UENIC_CARD_STAMP={stamp:?}");
    cc::Build::new().cpp(true).objects(objects).compile("designs");
}

struct Build {
    verilator: PathBuf,
    core: PathBuf,
    include: PathBuf,
    out: PathBuf,
}

impl Build {
    fn runtime(&self, models: &[&Model]) -> [PathBuf; 2] {
        let parts = ["verilated", "verilated_threads", "verilated_save", "verilated_vcd_c"];
        let library = parts.map(|part| format!("#include \"{part}.cpp\"\n")).concat();
        let mut registry = String::from("#include \"exports.h\"\n");
        for (name, ..) in models {
            registry += &format!("UENIC_REGISTER({name})\n");
        }
        let exports = fs::read_to_string("cpp/exports.h").unwrap();
        [
            self.compile(&self.out.join("library.cpp"), &library, "-O2", &self.include),
            self.compile(&self.out.join("registry.cpp"), &registry, "-O1", &(exports, design_h())),
        ]
    }

    fn model(&self, &(name, top, parameters): &Model) -> [PathBuf; 2] {
        let folder = self.out.join(name);
        let _ = fs::remove_dir_all(folder.join("verilated"));
        fs::create_dir_all(folder.join("verilated")).unwrap();
        let sources = SOURCE_FOLDERS.map(Path::new).into_iter().flat_map(files);
        let (packages, modules): (Vec<_>, _) =
            sources.partition(|path| path.to_string_lossy().ends_with("_pkg.sv"));
        let top_file = modules.iter().find(|path| path.ends_with(format!("{top}.sv")));
        run(Command::new(&self.verilator)
            .args(["--cc", "-O3", "--savable", "--trace-vcd", "--trace-structs", "--quiet"])
            .args(["--public-ignore", "--x-assign", "fast", "--x-initial", "unique"])
            .args(["--timescale", "1ns/1ns", "--top-module", top, "--prefix", &format!("V{name}")])
            .arg("--Mdir")
            .arg(folder.join("verilated"))
            .args(SOURCE_FOLDERS.iter().flat_map(|folder| ["-y", folder]))
            .args(parameters.iter().map(|parameter| format!("-G{parameter}")))
            .args(["../rtl/vexriscv.vlt", "cpp/probes.vlt"])
            .args(packages)
            .args((name == BROKEN).then(|| broken_registers(&folder)))
            .arg(top_file.unwrap_or_else(|| panic!("there is no {top}.sv")))
            .args((top == "uenic_card").then_some("../rtl/InstructionCache.sv"))
            .arg("-v")
            .arg(&self.core));

        let generated = files(&folder.join("verilated"));
        let has_extension = |path: &Path, wanted| path.extension().is_some_and(|it| it == wanted);
        let texts: Vec<_> = generated
            .iter()
            .filter(|path| has_extension(path, "cpp") || has_extension(path, "h"))
            .map(|path| fs::read_to_string(path).unwrap())
            .chain([design_h()])
            .collect();
        let (mut fast, mut slow) = (String::new(), String::new());
        for path in generated.iter().filter(|path| has_extension(path, "cpp")) {
            let file = path.file_name().unwrap().to_string_lossy();
            let is_slow = file.contains("__Slow") || file.contains("__Trace");
            *(if is_slow { &mut slow } else { &mut fast }) +=
                &format!("#include \"verilated/{file}\"\n");
        }
        let header = fs::read_to_string(folder.join(format!("verilated/V{name}.h"))).unwrap();
        let ports: String = header.lines().filter_map(port).collect();
        slow += &format!("#include \"design.h\"\nUENIC_DESIGN({name}, {ports})\n");
        // The broken card runs for only a moment.
        let level = if name == BROKEN { "-O0" } else { "-O2" };
        thread::scope(|scope| {
            let slow = scope.spawn(|| self.compile(&folder.join("slow.cpp"), &slow, "-O0", &texts));
            [self.compile(&folder.join("fast.cpp"), &fast, level, &texts), slow.join().unwrap()]
        })
    }

    /// Compiles `text` as the file `path`, unless neither it nor `inputs` have changed.
    fn compile(&self, path: &Path, text: &str, level: &str, inputs: &impl Hash) -> PathBuf {
        let mut hasher = DefaultHasher::new();
        (text, level, inputs).hash(&mut hasher);
        let (stamp, object) = (path.with_extension("stamp"), path.with_extension("o"));
        let hash = hasher.finish().to_le_bytes();
        if fs::read(&stamp).is_ok_and(|old| old == hash) {
            return object;
        }
        fs::write(path, text).unwrap();
        run(Command::new(env::var_os("CXX").unwrap_or("c++".into()))
            .args(["-c", "-std=c++17", "-fPIC", "-w", level, "-Icpp", "-I"])
            .arg(&self.include)
            .arg("-I")
            .arg(self.include.join("vltstd"))
            .arg(path)
            .arg("-o")
            .arg(&object));
        fs::write(stamp, hash).unwrap();
        object
    }
}

fn broken_registers(folder: &Path) -> PathBuf {
    let source = fs::read_to_string("../rtl/generated/uenic_bar_registers.sv").unwrap();
    assert!(source.contains(BREAKAGE[0]), "the register to break has changed");
    let path = folder.join("uenic_bar_registers.sv");
    fs::write(&path, source.replace(BREAKAGE[0], BREAKAGE[1])).unwrap();
    path
}

/// Turns a line such as `VL_IN8(&clk,0,0);` into a row of the design's table of ports.
fn port(line: &str) -> Option<String> {
    let (kind, arguments) = line.trim().strip_prefix("VL_")?.split_once("(&")?;
    let mut arguments = arguments.split([',', ')']);
    let name = arguments.next()?;
    let (high, low): (u32, u32) =
        (arguments.next()?.parse().ok()?, arguments.next()?.parse().ok()?);
    Some(format!("UENIC_PORT({name}, {}, {}) ", high - low + 1, kind.starts_with("IN")))
}

fn design_h() -> String {
    fs::read_to_string("cpp/design.h").unwrap()
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn tool(variable: &str) -> PathBuf {
    println!("cargo::rerun-if-env-changed={variable}");
    let path = env::var_os(variable);
    path.unwrap_or_else(|| panic!("{variable} is not set; run `cargo xtask test rtl`")).into()
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed:\n{errors}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}
