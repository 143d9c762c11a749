"""CPU features by the names in /proc/cpuinfo: those that a guest can see, and those that each CPU type asks for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from crsd.drivers.proxmox.values import Row, properties, text, words


def _flags(names: str) -> frozenset[str]:
    return frozenset(names.split())


_BASE = _flags("cx16 lahf_lm pni")
_V2 = _BASE | _flags("popcnt sse4_1 sse4_2 ssse3")
_V3 = _V2 | _flags("abm aes avx avx2 bmi1 bmi2 f16c fma movbe xsave")
_AVX512 = _flags("avx512bw avx512cd avx512dq avx512f avx512vl")
_AVX512_LATER = _flags("avx512_bitalg avx512_vbmi2 avx512_vnni avx512_vpopcntdq avx512vbmi gfni vaes vpclmulqdq")
_TSX = _flags("hle rtm")
_WESTMERE = _V2 | _flags("aes pclmulqdq")
_SANDY = _WESTMERE | _flags("avx rdtscp xsave xsaveopt")
_IVY = _SANDY | _flags("erms f16c fsgsbase rdrand smep")
_HASWELL = _IVY | _V3 | _TSX | _flags("invpcid pcid")
_BROADWELL = _HASWELL | _flags("3dnowprefetch adx rdseed smap")
_SKYLAKE = _BROADWELL | _flags("xgetbv1 xsavec")
_SKYLAKE_SERVER = _SKYLAKE | _AVX512 | _flags("clflushopt clwb pdpe1gb pku")
_CASCADELAKE = _SKYLAKE_SERVER | _flags("avx512_vnni ibrs ssbd")
_ICELAKE = _CASCADELAKE | _AVX512_LATER | _flags("la57 umip wbnoinvd")
_ICELAKE_LATER = _flags("arch_capabilities avx512ifma fsrm rdpid sha_ni xsaves")
_AMX = _flags("amx_bf16 amx_int8 amx_tile avx512_bf16 avx512_fp16 tsxldtrk")
_SAPPHIRE = _ICELAKE | _ICELAKE_LATER | _AMX | _flags("avx_vnni serialize")
_SIERRA = _SAPPHIRE - _AMX - _TSX - {"la57"} - {name for name in _SAPPHIRE if name.startswith("avx512")}
_OPTERON_3 = _BASE | _flags("abm misalignsse popcnt rdtscp sse4a")
_OPTERON_4 = _OPTERON_3 | _WESTMERE | _flags("3dnowprefetch avx fma4 pdpe1gb xop xsave")
_ZEN = _flags("clflushopt cr8_legacy fxsr_opt misalignsse mmxext osvw pdpe1gb sha_ni sse4a")
_EPYC = _SKYLAKE - _TSX - _flags("erms invpcid pcid") | _ZEN
_ROME = _EPYC | _flags("clwb clzero ibpb perfctr_core rdpid stibp umip wbnoinvd xsaveerptr xsaves")
_MILAN = _ROME | _flags("erms fsrm ibrs invpcid pcid pku ssbd")
_GENOA = _MILAN | _AVX512 | _AVX512_LATER | _flags("avx512_bf16 avx512ifma la57")

MODELS: Mapping[str, frozenset[str]] = {
    **dict.fromkeys(("486", "pentium", "pentium2", "pentium3"), frozenset()),
    **dict.fromkeys(("coreduo", "kvm32", "qemu32"), _flags("pni")),
    **dict.fromkeys(("kvm64", "qemu64", "Opteron_G1"), _BASE),
    **dict.fromkeys(("core2duo", "Conroe"), _BASE | {"ssse3"}),
    "x86-64-v2": _V2,
    "x86-64-v2-AES": _V2 | {"aes"},
    "x86-64-v3": _V3,
    "x86-64-v4": _V3 | _AVX512,
    "Penryn": _BASE | _flags("sse4_1 ssse3"),
    "Nehalem": _V2,
    "Westmere": _WESTMERE,
    "SandyBridge": _SANDY,
    "IvyBridge": _IVY,
    "Haswell": _HASWELL,
    "Broadwell": _BROADWELL,
    "KnightsMill": _BROADWELL - _TSX - _flags("invpcid pcid smap") | _flags("avx512cd avx512er avx512f avx512pf"),
    "Skylake-Client": _SKYLAKE,
    "Skylake-Server": _SKYLAKE_SERVER,
    "Cascadelake-Server": _CASCADELAKE,
    "Cooperlake": _CASCADELAKE | _flags("arch_capabilities avx512_bf16 stibp"),
    **dict.fromkeys(("Icelake-Client", "Icelake-Server"), _ICELAKE),
    **dict.fromkeys(("SapphireRapids", "GraniteRapids"), _SAPPHIRE),
    **dict.fromkeys(("SierraForest", "ClearwaterForest"), _SIERRA),
    "athlon": _flags("3dnow 3dnowext mmxext"),
    "phenom": _OPTERON_3 | _flags("3dnow 3dnowext fxsr_opt mmxext pdpe1gb"),
    "Opteron_G2": _BASE | {"rdtscp"},
    "Opteron_G3": _OPTERON_3,
    "Opteron_G4": _OPTERON_4,
    "Opteron_G5": _OPTERON_4 | _flags("f16c fma tbm"),
    "EPYC": _EPYC,
    "EPYC-Rome": _ROME,
    "EPYC-Milan": _MILAN,
    "EPYC-Genoa": _GENOA,
    "EPYC-Turin": _GENOA | _flags("avx512_vp2intersect avx_vnni movdir64b movdiri"),
}
# These have features beyond their fathers' that /proc/cpuinfo does not show.
PARTLY_SHOWN = ("GraniteRapids", "SierraForest", "ClearwaterForest")
# By family: the last numbered version that crsd knows. A later one may ask for anything.
_LAST_VERSION = {
    **dict.fromkeys(("Cooperlake", "EPYC-Genoa"), 2),
    **dict.fromkeys(("GraniteRapids", "SierraForest", "EPYC-Milan"), 3),
    **dict.fromkeys(("Skylake-Client", "SapphireRapids"), 4),
    **dict.fromkeys(("Skylake-Server", "Cascadelake-Server", "EPYC", "EPYC-Rome"), 5),
    "Icelake-Server": 7,
}
# By family: the first numbered version that lacks TSX.
_WITHOUT_TSX_FROM = {"Skylake-Client": 3, "Skylake-Server": 3, "Cascadelake-Server": 3, "Icelake-Server": 2}
# What a family's numbered versions add, and from which on.
_ADDED_FROM = {
    "Skylake-Client": ((2, _flags("ibrs")), (4, _flags("xsaves"))),
    "Skylake-Server": ((2, _flags("ibrs")), (5, _flags("xsaves"))),
    "Cascadelake-Server": ((2, _flags("arch_capabilities")), (5, _flags("xsaves"))),
    "Cooperlake": ((2, _flags("xsaves")),),
    "Icelake-Server": ((3, _flags("arch_capabilities")), (4, _ICELAKE_LATER), (7, _TSX)),
    "EPYC": ((2, _flags("ibpb")), (3, _flags("clzero xsaveerptr xsaves"))),
    "EPYC-Rome": ((2, _flags("ibrs ssbd")),),
    "EPYC-Milan": ((2, _flags("vaes vpclmulqdq")),),
}
_NAME = re.compile(r"(?P<family>.+?)(?P<no_tsx>-noTSX)?(?:-(?P<mitigation>IBRS|IBPB))?(?:-v(?P<version>\d{1,3}))?")
# QEMU's flags whose names differ from the kernel's by more than punctuation.
_KERNEL_NAMES = {
    "spec-ctrl": "ibrs",
    "amd-ssbd": "ssbd svm",
    "virt-ssbd": "ssbd svm",
    "amd-no-ssb": "svm",
    "amd-stibp": "stibp svm",
    "hv-evmcs": "vmx",
    "nested-virt": "svm vmx",
    "sse3": "pni",
    "pclmuldq": "pclmulqdq",
    "avx512vnni": "avx512_vnni",
    "avx512bitalg": "avx512_bitalg",
    "avx512vbmi2": "avx512_vbmi2",
}

VISIBLE = _flags("cldemote flush_l1d md_clear mpx svm vmx waitpkg").union(*MODELS.values())
"""What KVM passes on from the hardware. Left out: what it emulates, power management, and the kernel's own notes."""


@dataclass(frozen=True, slots=True)
class VirtualCpu:
    model: str = ""
    changes: tuple[str, ...] = ()
    """Such as '+aes' and '-pcid'."""
    own_address_width: bool = False
    """Whether it asks for a width of physical addresses, which the API gives for no host."""

    @classmethod
    def parse(cls, option: object, model_key: str = "cputype") -> "VirtualCpu":
        """From a VM's `cpu`, or from a custom model's definition."""
        parts = properties(option, model_key)
        width = bool(parts.get("phys-bits") or parts.get("guest-phys-bits"))
        return cls(text(parts.get(model_key)) or "kvm64", words(parts.get("flags")), width)

    def resolved(self, custom: Mapping[str, "VirtualCpu"]) -> "VirtualCpu":
        """With a custom model replaced by its definition, if that is known."""
        if (base := custom.get(self.model)) is None:
            return self
        return VirtualCpu(base.model, base.changes + self.changes, base.own_address_width or self.own_address_width)


def custom_models(listed: list[Row]) -> dict[str, VirtualCpu]:
    """The definitions in a reply of /cluster/qemu/custom-cpu-models."""
    names = (f"custom-{text(row.get('cputype')).removeprefix('custom-')}" for row in listed)
    return {name: VirtualCpu.parse(row, "reported-model") for name, row in zip(names, listed, strict=True)}


@lru_cache(maxsize=64)
def model_flags(model: str) -> frozenset[str] | None:
    """The features without which QEMU does not start a CPU type; None for one that crsd does not know."""
    if model in MODELS:
        return MODELS[model]
    name = _NAME.fullmatch(model)
    if name is None or (family := name["family"]) not in MODELS:
        return None
    flags = MODELS[family] | _flags((name["mitigation"] or "").lower())
    version = int(name["version"] or 1)
    if version > _LAST_VERSION.get(family, 1):
        return None
    if name["no_tsx"] or version >= _WITHOUT_TSX_FROM.get(family, version + 1):
        flags -= _TSX
    if family == "EPYC-Rome" and version >= 4:
        flags -= {"xsaves"}
    return flags.union(*(added for first, added in _ADDED_FROM.get(family, ()) if version >= first))


def required_flags(cpu: VirtualCpu) -> frozenset[str]:
    """The features that a virtual CPU is known to insist on. The type 'host' takes whatever it finds."""
    if cpu.model == "host":
        return frozenset()
    # The last word on a flag counts. One that is off takes nothing from another that shares a kernel name with it.
    signs = {change[1:]: change[0] for change in cpu.changes}
    removed = (_kernel_names(name) for name in signs if signs[name] == "-")
    added = (_kernel_names(name) for name in signs if signs[name] != "-")
    return (model_flags(cpu.model) or frozenset()).difference(*removed).union(*added)


def _kernel_names(qemu_flag: str) -> frozenset[str]:
    return _flags(_KERNEL_NAMES.get(qemu_flag, re.sub("[-.]", "_", qemu_flag)))
