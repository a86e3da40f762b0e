"""Store inputs by content, in layers, so that what several of them share is stored once.

`inputs/DIGEST.tar.gz` holds one layer. `inputs/DIGEST.json` lists the layers of an input, unless the input is
just the layer of that name.
"""

import tarfile
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import islice

from pydantic import BaseModel, ValidationError

from windtunnel_core.files.archive import pack, unpack
from windtunnel_core.files.tree import Tree, TreeTooLarge, tree_digest
from windtunnel_core.records import StoredDocument
from windtunnel_core.store.base import DamagedFileError, Store

MAX_LAYERS = 64
_BASES_TRIED = 8
_ENTRY_BYTES = 100
_LAYER_BYTES = 4096
"""What one more layer must save, since each is a request to the store."""
_REPAIR_FIX = "run the suite again from its own folder, which stores its inputs anew"


class Layer(BaseModel):
    """Files that are laid over those of the layers below."""

    digest: str
    removes: list[str] = []


class InputManifest(StoredDocument):
    """The layers of one input, lowest first."""

    layers: list[Layer]


def merge_layers(layers: Iterable[tuple[Layer, Tree]]) -> Tree:
    """Return the input that some layers make. It shares their files, so it takes little memory."""
    tree: Tree = {}
    for layer, files in layers:
        for path in layer.removes:
            tree.pop(path, None)
        tree |= files
    return tree


class InputStore:
    """The workspaces, extensions, hidden folders and scripts of a run."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def put_all(self, inputs: Mapping[str, Tree]) -> list[str]:
        """Store each input that is not there whole. Returns the keys of the files that this mended."""
        present, damaged, whole = set(self._store.list("inputs/")), list[str](), set[str]()
        earlier: list[tuple[list[Layer], Tree]] = []
        contents: dict[str, Tree] = {}
        for digest, tree in inputs.items():
            layers, contents_of_top = _choose_layers(tree, earlier)
            contents[layers[-1].digest] = contents_of_top
            earlier.append((layers, tree))
            if {_manifest_key(digest), _layer_key(digest)} & present:
                try:
                    for name in {layer.digest for layer in self.layers(digest)} - whole:
                        self.layer(name)
                        whole.add(name)
                    continue
                except DamagedFileError as error:
                    damaged.append(error.key)
            for name in {layer.digest for layer in layers} - whole:
                self._store.replace(_layer_key(name), pack(contents[name]))
                whole.add(name)
            if _manifest_key(digest) in present or layers != [Layer(digest=digest)]:
                self._put_manifest(digest, layers)
        return list(dict.fromkeys(damaged))

    def put_over(self, digest: str, tree: Tree, base_digest: str | None, base: Tree) -> None:
        """Store an input as its difference from a stored one."""
        if digest == base_digest:
            return
        layer, files = _difference(base, tree)
        if not self._store.create(_layer_key(layer.digest), data := pack(files)):
            self._store.replace(_layer_key(layer.digest), data)  # its name says what it must hold
        self._put_manifest(digest, [*(self.layers(base_digest) if base_digest else ()), layer])

    def get_all(self, digests: Iterable[str]) -> dict[str, Tree]:
        """Each layer is fetched once."""
        fetch = cache(self.layer)
        return {
            name: merge_layers((item, fetch(item.digest)) for item in self.layers(name)) for name in digests
        }

    def layers(self, digest: str) -> list[Layer]:
        if (data := self._store.get(_manifest_key(digest))) is None:
            return [Layer(digest=digest)]
        try:
            return InputManifest.model_validate_json(data).layers
        except ValidationError:
            raise DamagedFileError(self._store.location, _manifest_key(digest), _REPAIR_FIX) from None

    def layer(self, digest: str) -> Tree:
        try:
            return unpack(self._store.get(_layer_key(digest)) or b"")
        except (tarfile.TarError, TreeTooLarge):
            raise DamagedFileError(self._store.location, _layer_key(digest), _REPAIR_FIX) from None

    def _put_manifest(self, digest: str, layers: list[Layer]) -> None:
        self._store.replace(_manifest_key(digest), InputManifest(layers=layers).model_dump_json().encode())


def _choose_layers(tree: Tree, earlier: Sequence[tuple[list[Layer], Tree]]) -> tuple[list[Layer], Tree]:
    """The layers of an input, and the files of the top one. It builds on the input that saves most."""
    roots = islice((item for item in reversed(earlier) if len(item[0]) == 1), _BASES_TRIED)
    bases = [([], {}), *roots, *(item for item in earlier[-_BASES_TRIED:] if len(item[0]) < MAX_LAYERS)]

    def cost(candidate: tuple[list[Layer], Tree]) -> int:
        layers, base = candidate
        written = sum(
            len(entry.data) + _ENTRY_BYTES for path, entry in tree.items() if base.get(path) != entry
        )
        return written + _ENTRY_BYTES * len(base.keys() - tree.keys()) + _LAYER_BYTES * len(layers)

    below, base = min(bases, key=cost)
    layer, files = _difference(base, tree)
    return [*below, layer], files


def _difference(base: Tree, tree: Tree) -> tuple[Layer, Tree]:
    files = {path: entry for path, entry in tree.items() if base.get(path) != entry}
    return Layer(digest=tree_digest(files), removes=sorted(base.keys() - tree.keys())), files


def _layer_key(digest: str) -> str:
    return f"inputs/{digest}.tar.gz"


def _manifest_key(digest: str) -> str:
    return f"inputs/{digest}.json"
