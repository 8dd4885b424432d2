// One interface to every Verilated design.
#pragma once

#include <algorithm>
#include <cstring>
#include <deque>
#include <memory>
#include <vector>

#include "verilated.h"
#include "verilated_save.h"
#include "verilated_syms.h"
#include "verilated_vcd_c.h"

// Mirrored by `Signal` in src/design/native.rs.
struct Signal {
    const char* name;
    void* storage;
    uint32_t storage_bytes;
    uint32_t bits;
    bool is_input;
};

struct Design {
    VerilatedContext context;
    std::vector<Signal> signals;
    std::deque<std::string> probe_names;
    std::vector<uint8_t> saved;
    std::unique_ptr<VerilatedVcdC> waves;

    explicit Design(int seed) {
        context.threads(1);
        context.traceEverOn(true);
        context.fatalOnError(false);
        // What no reset sets starts at random.
        context.randReset(2);
        context.randSeed(seed);
    }
    virtual ~Design() = default;

    // Lists what probes.vlt names, by its path. Only a memory can be written.
    void add_probes() {
        for (const auto& [path, scope] : *context.scopeNameMap()) {
            if (!scope->varsp()) continue;
            for (const auto& [name, var] : *scope->varsp()) {
                const uint32_t bytes = var.totalSize();
                const bool is_memory = var.udims() > 0;
                probe_names.push_back(std::string(path) + "." + name);
                signals.push_back({probe_names.back().c_str(), var.datap(), bytes,
                                   is_memory ? 8 * bytes : var.entBits(), is_memory});
            }
        }
    }

    virtual void eval() = 0;
    virtual void attach(VerilatedVcdC& waves) = 0;
    virtual void save(VerilatedSerialize& to) = 0;
    virtual void restore(VerilatedDeserialize& from) = 0;
};

template <class Model>
struct DesignOf final : Design {
    Model model;

    explicit DesignOf(int seed) : Design(seed), model(&context, "") {}
    ~DesignOf() override { waves.reset(); }
    void eval() override { model.eval(); }
    void attach(VerilatedVcdC& waves) override { model.trace(&waves, 99); }
    void save(VerilatedSerialize& to) override { to << model; }
    void restore(VerilatedDeserialize& from) override { from >> model; }
};

#define UENIC_PORT(name, bits, is_input) \
    {#name, &design->model.name, sizeof(design->model.name), bits, is_input},

#define UENIC_DESIGN(name, ports)                    \
    Design* uenic_new_##name(int seed) {             \
        auto* design = new DesignOf<V##name>(seed);  \
        design->signals = {ports};                   \
        design->add_probes();                        \
        return design;                               \
    }
