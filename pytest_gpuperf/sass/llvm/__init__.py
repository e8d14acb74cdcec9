"""From MLIR to LLVM IR as text, and from there to PTX or to code for this processor."""
