//! HPC Challenge, at a size that takes seconds.

use std::fs;

use anyhow::{Context, Result, ensure};

use super::cluster::Cluster;
use super::launch::Job;
use super::stage::LIMIT;
use crate::command::Run;

/// The program reads each line's first word, and skips those of a heading.
const INPUT: &str = "\
heading
heading
HPL.out  unused name
8        output to the report
1        count of sizes
512      size
1        count of block sizes
64       block size
0        ranks by row
1        count of grids
2        rows
2        columns
16.0     largest residual that passes
1        count of panel factorisations
2        right-looking
1        count of recursion ends
4        columns at the end
1        count of panel splits
2        panels
1        count of recursive factorisations
1        Crout
1        count of broadcasts
1        modified ring
1        count of look-ahead depths
1        depth
2        mixed swapping
64       swapping threshold
0        L1 transposed
0        U transposed
1        equilibration
8        alignment
heading
0        count of further sizes for PTRANS
0        none
0        count of further block sizes for PTRANS
0        none
";

/// Runs it, and reads its verdicts.
pub fn run(job: &Job, cluster: &Cluster) -> Result<()> {
    fs::write(cluster.folder().join("hpccinf.txt"), INPUT)?;
    job.check_provider(&cluster.launcher(job).arg("hpcc").start(LIMIT)?.finish()?)?;
    check_report(&fs::read_to_string(cluster.folder().join("hpccoutf.txt"))?)?;
    cluster.check_traffic()
}

fn check_report(report: &str) -> Result<()> {
    let value = |name: &str| {
        let text = report.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
        text.and_then(|text| text.parse::<f64>().ok())
            .with_context(|| format!("no {name}:\n{report}"))
    };
    let wanted = [
        ("Success", 1.0),
        ("HPL_N", 512.0),
        ("CommWorldProcs", 4.0),
        ("PTRANS_residual", 0.0),
        ("MPIRandomAccess_Errors", 0.0),
        ("MPIRandomAccess_LCG_Errors", 0.0),
    ];
    for (name, wanted) in wanted {
        ensure!(value(name)? == wanted, "{name} is not {wanted}:\n{report}");
    }
    ensure!(value("MPIFFT_maxErr")? < 1e-10, "the FFT is wrong:\n{report}");
    ensure!(
        report.contains("PASSED") && !report.contains("FAILED"),
        "a residual failed:\n{report}"
    );
    Ok(())
}
