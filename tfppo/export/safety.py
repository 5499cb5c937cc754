"""Checks that a stranger's SavedModel only computes. A graph can also read and write files."""

from pathlib import Path

from tensorflow.core.protobuf import saved_model_pb2

from tfppo.backend import private
from tfppo.errors import UsageError

#: The ops with state that a policy needs: for its variables, tables, calls and restoring.
_HARMLESS = {
    *("VarHandleOp", "ReadVariableOp", "AssignVariableOp", "ResourceGather", "DisableCopyOnRead"),
    *("AssignAddVariableOp", "ResourceGatherNd", "VariableShape", "VarIsInitializedOp", "Empty"),
    *("StatefulPartitionedCall", "If", "Case", "While", "Assert", "CheckNumerics", "RestoreV2"),
    *("HashTableV2", "MutableHashTableV2", "LookupTableFindV2", "LookupTableSizeV2"),
    *("LookupTableImportV2", "LookupTableExportV2", "InitializeTableV2", "RandomUniform"),
}
#: Ops that reach outside the graph although they declare no state.
_OUTWARD = ("File", "PyFunc", "Reader", "Debug", "Dataset", "Immutable", "Remote", "Rpc")


def require_only_arithmetic(path: Path) -> None:
    """Every export has a function that saves it. That may stay, as long as nothing can call it."""
    (graph,) = saved_model_pb2.SavedModel.FromString(
        (path / "saved_model.pb").read_bytes()
    ).meta_graphs
    functions = graph.graph_def.library.function
    suspects = {
        function.signature.name: node.op
        for function in functions
        for node in function.node_def
        if not _is_harmless(node.op)
    }
    callers = [graph.object_graph_def, *(node for each in functions for node in each.node_def)]
    reachable = b"".join(each.SerializeToString() for each in callers)
    found = [op for name, op in suspects.items() if name.encode() in reachable]
    if found or not graph.HasField("object_graph_def"):
        raise UsageError(
            f"{path} holds {found[0] if found else 'a session graph'}, which could reach beyond "
            "the model. If you trust it, set `safe_mode=False`."
        )


def _is_harmless(op: str) -> bool:
    return op in _HARMLESS or not (private.is_stateful(op) or any(w in op for w in _OUTWARD))
