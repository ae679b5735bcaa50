"""The proof's kernel in SPIR-V, assembled here so that it can be read: once for Vulkan and once for Level Zero."""

from __future__ import annotations

from ctypes import c_uint32

from .proof import WORDS

_OPCODES = {
    "MemoryModel": 14, "EntryPoint": 15, "ExecutionMode": 16, "Capability": 17,
    "TypeVoid": 19, "TypeInt": 21, "TypeVector": 23, "TypeArray": 28, "TypeStruct": 30, "TypePointer": 32,
    "TypeFunction": 33, "Constant": 43, "Function": 54, "FunctionParameter": 55, "FunctionEnd": 56, "Variable": 59,
    "Load": 61, "Store": 62, "AccessChain": 65, "InBoundsPtrAccessChain": 70, "Decorate": 71, "MemberDecorate": 72,
    "CompositeExtract": 81, "UConvert": 113, "IAdd": 128, "IMul": 132, "Label": 248, "Return": 253,
}  # fmt: skip

_WORDS = {
    "Shader": 1, "Addresses": 4, "Kernel": 6, "Int64": 11,  # capabilities; Kernel is also an execution model
    "Logical": 0, "Physical64": 2, "GLSL450": 1, "OpenCL": 2, "GLCompute": 5, "LocalSize": 17, "None": 0,
    "Input": 1, "Uniform": 2, "CrossWorkgroup": 5, "PushConstant": 9,
    "Block": 2, "BufferBlock": 3, "ArrayStride": 6, "BuiltIn": 11, "Binding": 33, "DescriptorSet": 34, "Offset": 35,
    "GlobalInvocationId": 28,
}  # fmt: skip

# One instruction a line, with its operands in their binary order: a result's type comes before its id.
SHADER = f"""
    Capability Shader
    MemoryModel Logical GLSL450
    EntryPoint GLCompute %prove "prove" %id
    ExecutionMode %prove LocalSize {WORDS} 1 1
    Decorate %id BuiltIn GlobalInvocationId
    Decorate %array ArrayStride 4
    Decorate %buffer BufferBlock
    MemberDecorate %buffer 0 Offset 0
    Decorate %words DescriptorSet 0
    Decorate %words Binding 0
    Decorate %constants Block
    MemberDecorate %constants 0 Offset 0
    TypeVoid %void
    TypeFunction %signature %void
    TypeInt %uint 32 0
    TypeVector %uint3 %uint 3
    Constant %uint %zero 0
    Constant %uint %length {WORDS}
    TypeArray %array %uint %length
    TypeStruct %buffer %array
    TypeStruct %constants %uint
    TypePointer %to_uint3 Input %uint3
    TypePointer %to_buffer Uniform %buffer
    TypePointer %to_word Uniform %uint
    TypePointer %to_constants PushConstant %constants
    TypePointer %to_seed PushConstant %uint
    Variable %to_uint3 %id Input
    Variable %to_buffer %words Uniform
    Variable %to_constants %pushed PushConstant
    Function %void %prove None %signature
    Label %start
    Load %uint3 %xyz %id
    CompositeExtract %uint %index %xyz 0
    AccessChain %to_seed %source %pushed %zero
    Load %uint %seed %source
    IMul %uint %square %index %index
    IAdd %uint %value %square %seed
    AccessChain %to_word %target %words %zero %index
    Store %target %value
    Return
    FunctionEnd
"""

KERNEL = """
    Capability Addresses
    Capability Kernel
    Capability Int64
    MemoryModel Physical64 OpenCL
    EntryPoint Kernel %prove "prove" %id
    Decorate %id BuiltIn GlobalInvocationId
    TypeVoid %void
    TypeInt %uint 32 0
    TypeInt %ulong 64 0
    TypeVector %ulong3 %ulong 3
    TypePointer %to_ulong3 Input %ulong3
    TypePointer %to_word CrossWorkgroup %uint
    TypeFunction %signature %void %to_word %uint
    Variable %to_ulong3 %id Input
    Function %void %prove None %signature
    FunctionParameter %to_word %words
    FunctionParameter %uint %seed
    Label %start
    Load %ulong3 %xyz %id
    CompositeExtract %ulong %offset %xyz 0
    UConvert %uint %index %offset
    IMul %uint %square %index %index
    IAdd %uint %value %square %seed
    InBoundsPtrAccessChain %to_word %target %words %offset
    Store %target %value
    Return
    FunctionEnd
"""


def assemble(listing: str) -> bytes:
    ids: dict[str, int] = {}

    def encode(operand: str) -> list[int]:
        if operand.startswith("%"):
            return [ids.setdefault(operand, len(ids) + 1)]
        if operand.startswith('"'):
            text = operand.strip('"').encode() + b"\0"
            return [int.from_bytes(text[start : start + 4], "little") for start in range(0, len(text), 4)]
        return [int(operand) if operand.isdigit() else _WORDS[operand]]

    body: list[int] = []
    for opcode, *operands in map(str.split, listing.strip().splitlines()):
        words = [word for operand in operands for word in encode(operand)]
        body += [len(words) + 1 << 16 | _OPCODES[opcode], *words]
    module = [0x07230203, 0x00010000, 0, len(ids) + 1, 0, *body]  # magic, version 1.0, generator, bound, reserved
    return bytes((c_uint32 * len(module))(*module))
