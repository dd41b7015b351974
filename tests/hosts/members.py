import inspect
import re


def private_members_missing(instance):
    """The ``self._name`` and ``super()._name`` in our part of ``instance``'s class, that nothing defines."""
    missing = set()
    for cls in type(instance).__mro__:
        if cls.__module__.startswith("sb3_vr"):
            methods = [inspect.unwrap(each) for each in vars(cls).values() if inspect.isfunction(each)]
            source = "".join(map(inspect.getsource, methods))
            own = set(re.findall(r"self\.(_\w+)(?:, self\.\w+)*(?:: [^=\n]+)? = ", source))
            missing |= {name for name in set(re.findall(r"self\.(_\w+)", source)) - own if not hasattr(instance, name)}
            missing |= {n for n in re.findall(r"super\(\)\.(_\w+)", source) if not hasattr(super(cls, instance), n)}
    return missing
