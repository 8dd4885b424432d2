//! The figures in the reports of Yosys and nextpnr.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

/// From nextpnr's `--report`. The LUTs include those that serve as carry chains and as memory.
pub fn ecp5(report: &Value) -> Result<Value> {
    let count = |cell: &str, which: &str| {
        let count = report["utilization"][cell][which].as_u64();
        count.with_context(|| format!("nextpnr's report has no count of {cell}"))
    };
    let clocks: Vec<_> =
        report["fmax"].as_object().into_iter().flat_map(|all| all.values()).collect();
    let [clock] = clocks[..] else { bail!("nextpnr timed {} clocks, not one", clocks.len()) };
    Ok(json!({
        // A memory's write port takes the place of two more.
        "luts": count("TRELLIS_COMB", "used")? + 2 * count("TRELLIS_RAMW", "used")?,
        "flip_flops": count("TRELLIS_FF", "used")?,
        "block_rams": count("DP16KD", "used")?,
        "block_rams_available": count("DP16KD", "available")?,
        "multipliers": count("MULT18X18D", "used")?,
        "max_mhz": clock["achieved"].as_f64().context("nextpnr's report has no frequency")?,
    }))
}

/// From Yosys's `stat -json`. A cell of an unknown kind is an error, so that none goes uncounted.
pub fn ultrascale(statistics: &Value) -> Result<Value> {
    let cells = statistics["design"]["num_cells_by_type"].as_object();
    let mut totals = json!({
        "luts": 0, "flip_flops": 0, "ramb36": 0, "ramb18": 0, "ultra_rams": 0, "multipliers": 0,
    });
    for (cell, count) in cells.context("Yosys's report has no cells")? {
        let (total, each) = match cell.as_str() {
            "INV" | "LUT1" | "LUT2" | "LUT3" | "LUT4" | "LUT5" | "LUT6" => ("luts", 1),
            "SRL16E" | "SRLC32E" | "RAM64X1S" => ("luts", 1),
            "RAM32X1D" | "RAM64X1D" | "RAM128X1S" => ("luts", 2),
            "RAM32M" | "RAM64M" | "RAM128X1D" | "RAM256X1S" => ("luts", 4),
            "RAM32M16" | "RAM64M8" | "RAM256X1D" | "RAM32X16DR8" | "RAM64X8SW" => ("luts", 8),
            "FDRE" | "FDSE" | "FDCE" | "FDPE" => ("flip_flops", 1),
            "RAMB36E2" => ("ramb36", 1),
            "RAMB18E2" => ("ramb18", 1),
            "URAM288" => ("ultra_rams", 1),
            "DSP48E2" => ("multipliers", 1),
            "CARRY4" | "CARRY8" | "MUXF7" | "MUXF8" | "MUXF9" | "BUFG" | "IBUF" | "OBUF" => {
                continue;
            }
            "$scopeinfo" => continue,
            _ => bail!("Yosys used the cell {cell}; add it to {}", file!()),
        };
        let count = count.as_u64().with_context(|| format!("Yosys has no count of {cell}"))?;
        totals[total] = (totals[total].as_u64().unwrap_or(0) + each * count).into();
    }
    Ok(totals)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ecp5_luts_include_memory_and_a_report_without_timing_is_refused() {
        let cell = |used| json!({ "used": used, "available": 208 });
        let mut report = json!({
            "fmax": { "clk": { "achieved": 71.5, "constraint": 100 } },
            "utilization": {
                "TRELLIS_COMB": cell(100), "TRELLIS_RAMW": cell(3), "TRELLIS_FF": cell(50),
                "DP16KD": cell(7), "MULT18X18D": cell(4),
            },
        });
        let figures = ecp5(&report).unwrap();
        assert_eq!((&figures["luts"], &figures["max_mhz"]), (&json!(106), &json!(71.5)));
        report["fmax"] = json!({});
        assert_eq!(ecp5(&report).unwrap_err().to_string(), "nextpnr timed 0 clocks, not one");
    }

    #[test]
    fn ultrascale_luts_include_memory_and_an_unknown_cell_is_refused() {
        let count = |cells| ultrascale(&json!({ "design": { "num_cells_by_type": cells } }));
        let totals = count(json!({ "LUT2": 5, "LUT6": 1, "RAM32M16": 2, "CARRY4": 9, "FDRE": 3 }));
        let totals = totals.unwrap();
        assert_eq!((&totals["luts"], &totals["flip_flops"]), (&json!(22), &json!(3)));
        assert!(count(json!({ "$mem_v2": 1 })).unwrap_err().to_string().contains("$mem_v2"));
    }
}
