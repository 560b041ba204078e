# ALIAS
# ruff: noqa
from types import SimpleNamespace
from rarekin.estimators.rivals.ordinal import OrdinalEncoding

Schema = SimpleNamespace(of=lambda X: SimpleNamespace(encode=lambda _: OrdinalEncoding.fit(X)[1]))
