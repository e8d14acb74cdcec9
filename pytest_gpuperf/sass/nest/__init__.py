"""A kernel of independent threads as a nest of loops: its operations, what can be told of them, and how to write them.

A nest is never changed in place. A pass copies it through an `Emitter`, which folds and shares as it writes.
"""
