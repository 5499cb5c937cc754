"""Names for the values whose type is known only at run time. All else has its real type."""

from collections.abc import Mapping
from typing import Any, TypeAlias

#: A `tf.Tensor` or a `tf.Variable`, in the modules that load without TensorFlow.
Tensor: TypeAlias = Any
#: Tensors in any nesting of tuples, lists and dicts.
Nest: TypeAlias = Any

#: An observation, action or mask of any Gymnasium space, or a batch of them: numbers and arrays,
#: nested in dicts and tuples as the space says.
SpaceValue: TypeAlias = Any

#: What the user's code made and gives its own meaning to: an attribute of an environment, an entry
#: of its `info`, the state of a callback, or the object that a `module:callable` names.
UserValue: TypeAlias = Any
#: The `info` of one reset or step.
Info: TypeAlias = Mapping[str, UserValue]

#: What a file or a message between workers holds: JSON's types and, in an archive, arrays.
Stored: TypeAlias = Any
#: Stored values by name, as each part's `state()` gives them.
StoredDict: TypeAlias = dict[str, Stored]

#: The value of a setting that is chosen by name, as text or as whatever Python value it takes.
SettingValue: TypeAlias = Any
