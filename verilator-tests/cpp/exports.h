// The functions that src/design/native.rs calls.
#pragma once

#include <map>
#include <mutex>
#include <string>

#include "design.h"

static std::map<std::string, Design* (*)(int)> makers;

#define UENIC_REGISTER(name)        \
    Design* uenic_new_##name(int);  \
    static const bool has_##name = makers.emplace(#name, uenic_new_##name).second;

struct MemoryWriter final : VerilatedSerialize {
    std::vector<uint8_t>& bytes;

    explicit MemoryWriter(std::vector<uint8_t>& bytes) : bytes(bytes) { bytes.clear(); }
    void flush() override {
        bytes.insert(bytes.end(), m_bufp, m_cp);
        m_cp = m_bufp;
    }
};

struct MemoryReader final : VerilatedDeserialize {
    const uint8_t* next;
    size_t left;

    MemoryReader(const uint8_t* bytes, size_t len) : next(bytes), left(len) { m_endp = m_bufp; }
    // The base class wants a full buffer, so zeros follow the last byte.
    void fill() override {
        const size_t kept = m_endp - m_cp, room = bufferSize() - kept, taken = std::min(room, left);
        std::memmove(m_bufp, m_cp, kept);
        std::memcpy(m_bufp + kept, next, taken);
        std::memset(m_bufp + kept + taken, 0, room - taken);
        next += taken;
        left -= taken;
        m_cp = m_bufp;
        m_endp = m_bufp + bufferSize();
    }
};

// Verilator finds a design's context through a thread-local, and designs move between threads.
static Design& enter(Design* design) {
    Verilated::threadContextp(&design->context);
    return *design;
}

extern "C" {

Design* uenic_design_new(const char* name, int seed) {
    // Seeding touches state that all contexts share.
    static std::mutex seeding;
    const std::lock_guard<std::mutex> lock(seeding);
    const auto maker = makers.find(name);
    return maker == makers.end() ? nullptr : maker->second(seed);
}

void uenic_design_free(Design* design) { delete &enter(design); }

const Signal* uenic_design_signals(Design* design, size_t* count) {
    *count = design->signals.size();
    return design->signals.data();
}

bool uenic_design_eval(Design* design) {
    enter(design).eval();
    return design->context.errorCount() == 0;
}

const uint8_t* uenic_design_save(Design* design, size_t* len) {
    MemoryWriter writer(design->saved);
    enter(design).save(writer);
    writer.flush();
    *len = design->saved.size();
    return design->saved.data();
}

void uenic_design_restore(Design* design, const uint8_t* bytes, size_t len) {
    MemoryReader reader(bytes, len);
    enter(design).restore(reader);
}

bool uenic_design_open_waves(Design* design, const char* path) {
    design->waves = std::make_unique<VerilatedVcdC>();
    enter(design).attach(*design->waves);
    design->waves->open(path);
    return design->waves->isOpen();
}

void uenic_design_dump(Design* design, uint64_t time) { enter(design).waves->dump(time); }
}
