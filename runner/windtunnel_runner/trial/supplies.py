"""A plan's inputs, fetched from the store once for each worker."""

import asyncio

from windtunnel_core.loadout import TEXT_FILE, Loadout
from windtunnel_core.plan import Plan
from windtunnel_core.store.inputs import stacked
from windtunnel_core.store.run import RunStore
from windtunnel_core.suite.target import ModelAccess
from windtunnel_core.text_file import decode_text
from windtunnel_core.tree import Tree
from windtunnel_runner.scripted.script import Script, parse_script
from windtunnel_runner.trial.once import Once

KEPT_INPUTS = 256


class Supplies:
    def __init__(self, plan: Plan, store: RunStore) -> None:
        self.plan, self.store = plan, store
        self._inputs: Once[Tree] = Once(KEPT_INPUTS)
        self._layers: Once[Tree] = Once(KEPT_INPUTS)
        self._loadouts: dict[str, Loadout] = {}
        self._scripts: dict[str, Script] = {}

    async def input(self, digest: str | None) -> Tree:
        if digest is None:
            return {}
        return await self._inputs.get(digest, lambda: self._stacked(digest))

    async def _stacked(self, digest: str) -> Tree:
        """Inputs that share a layer share its files in memory too."""
        layers = await asyncio.to_thread(self.store.inputs.layers, digest)
        return stacked([(layer, await self._layer(layer.digest)) for layer in layers])

    async def _layer(self, digest: str) -> Tree:
        return await self._layers.get(digest, lambda: asyncio.to_thread(self.store.inputs.layer, digest))

    async def loadouts(self) -> dict[str, Loadout]:
        """Of every extension in the suite, by name."""
        for name, extension in self.plan.suite.extensions.items():
            if name not in self._loadouts:
                self._loadouts[name] = Loadout.of(
                    extension, await self.input(self.plan.inputs.extensions[name])
                )
        return self._loadouts

    async def script(self, model: ModelAccess) -> Script | None:
        path = model.script_path
        if path is not None and path not in self._scripts:
            stored = await self.input(self.plan.inputs.scripts[path])
            self._scripts[path] = parse_script(decode_text(stored[TEXT_FILE].data), path)
        return None if path is None else self._scripts[path]

    async def close(self) -> None:
        await self._inputs.close()
        await self._layers.close()
