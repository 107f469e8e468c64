"""Recipes for the architectures that a build of llama.cpp knows. llama_cpp.json has the data."""

import contextlib
import json
import re
from pathlib import Path
from typing import Any

import recipe as recipes
from learn_shapes import UNKNOWN, Attempt
from libllama import Crashed, Library, Refused, in_child
from recipe import Recipe, Shapes

DATA = json.loads((Path(__file__).parent / "llama_cpp.json").read_bytes())
# Most loaders take either these or their parts, and most real files have the parts.
FUSED = re.compile(r"attn_qkv|gate_up_exps")
RECURRENT = re.compile(r"ssm_|shortconv|time_mix")
# Later layers repeat these, and a load takes longer with each tensor.
OFFERED_LAYERS = 4
QUESTION_KEYS = ("offered", "variations", "rounds")


class Learner:
    def __init__(self, prefix: Path, scratch: Path) -> None:
        self.library, self.path = Library(prefix), scratch / "model.gguf"
        self.stems = self.library.layer_tensors()
        self.plain: dict[str, dict[str, Any]] = {}

    def survey(self) -> dict[str, Any]:
        variations = {
            name: {"about": it["about"], "rounds": "weights" in it, "share": it.get("share", 1)}
            for name, it in DATA["variations"].items()
        }
        return {"architectures": self.library.architectures(), "variations": variations}

    def learn(self, wanted: Recipe) -> dict[str, Any]:
        name = wanted["architecture"]
        if name not in self.library.architectures():
            raise Refused(f"this build has no architecture `{name}`")
        if "offered" in wanted:
            # A header with no tensors gets whatever its loader takes.
            keys, offered = wanted["keys"], wanted["offered"]
            offered = dict.fromkeys(offered or self.offers(keys), UNKNOWN)
            learnt = self.runnable(name, self.shaped(name, keys, offered), is_known=True)
        else:
            learnt = self.varied(name, wanted)
        kept = {key: it for key, it in wanted.items() if key not in QUESTION_KEYS}
        return learnt | {"recipe": kept | learnt["recipe"]}

    def varied(self, name: str, wanted: Recipe) -> dict[str, Any]:
        if name not in self.plain:
            self.plain[name] = self.first_that_runs(name)
        plain, changes = self.plain[name], [variation(it) for it in wanted.get("variations", [])]
        changes += [DATA["for_rounding"]] if wanted.get("rounds") else []
        keys = dict(plain["recipe"]["keys"])
        more: dict[str, Any] = {}
        for change in changes:
            keys |= change.get("keys", {})
            keys |= {key: it for key, it in change.get("if_present", {}).items() if key in keys}
            more |= {"weights": change["weights"]} if "weights" in change else {}
        keys = {key: it for key, it in (keys | wanted.get("keys", {})).items() if it is not None}
        shapes = recipes.unfolded(plain["recipe"]["tensors"])
        offers = [it["offers"] for it in changes if "offers" in it]
        offers += [""] * (keys["block_count"] != plain["recipe"]["keys"]["block_count"])
        if keys != plain["recipe"]["keys"] or offers:
            added = (it for it in self.offers(keys, True) if any(re.search(w, it) for w in offers))
            # Only a complaint shows that a tensor is still read.
            offered = dict.fromkeys([*shapes, *added], UNKNOWN)
            plain = self.checked(name, self.shaped(name, keys, offered), is_known=False)
        return plain | {"recipe": plain["recipe"] | more}

    def offers(self, keys: dict[str, Any], has_fused: bool = False) -> list[str]:
        stems = [it for it in self.stems if has_fused or not FUSED.search(it)]
        layers = range(min(keys["block_count"], OFFERED_LAYERS))
        names = [it.format(layer) for it in stems for layer in layers]
        names += DATA["optional_tensors"]
        return [name + end for name in names for end in (".weight", ".bias")]

    def first_that_runs(self, name: str) -> dict[str, Any]:
        hint = DATA["hints"].get(name, {})
        layouts = [f"{kind} {it}" for kind in DATA["kinds"] for it in DATA["layouts"]]
        known = next((it for it, names in DATA["known"].items() if name in names), None)
        reasons = []
        for layout in sorted(layouts, key=lambda it: it != known):
            kind, attention = layout.split()
            keys = DATA["always"] | DATA["kinds"][kind] | DATA["layouts"][attention]
            keys = {key: it for key, it in (keys | hint.get("keys", {})).items() if it is not None}
            try:
                return self.in_layout(name, keys, layout == known) | {"layout": layout}
            except Refused as error:
                reasons.append(str(error))
        raise Refused(reasons[0])

    def in_layout(self, name: str, keys: dict[str, Any], is_known: bool) -> dict[str, Any]:
        hinted = recipes.unfolded(DATA["hints"].get(name, {}).get("tensors", {}))
        recipe = self.shaped(name, keys, dict.fromkeys(self.offers(keys), UNKNOWN) | hinted)
        shapes = recipes.unfolded(recipe["tensors"])
        if ("expert_count" in keys) != any("_exps" in it for it in shapes):
            raise Refused("its experts don't fit its keys")
        return self.runnable(name, recipe, is_known)

    def runnable(self, name: str, recipe: Recipe, is_known: bool) -> dict[str, Any]:
        shapes, keys = recipes.unfolded(recipe["tensors"]), recipe["keys"]
        with contextlib.suppress(Crashed):
            return self.checked(name, recipe, is_known=False)
        # A fused tensor may be optional to the loader, and needed by a layer without its parts.
        fused = (f"blk.{layer}.attn_qkv.weight" for layer in range(keys["block_count"]))
        alone = {it: UNKNOWN for it in fused if it.replace("_qkv", "_q") not in shapes}
        # Or optional tensors exclude each other.
        for offered in (alone | shapes, {}):
            with contextlib.suppress(Refused):
                again = self.shaped(name, recipe["keys"], offered, guesses=False)
                return self.checked(name, again, is_known=False)
        return self.checked(name, recipe, is_known)

    def shaped(
        self, name: str, keys: dict[str, Any], offered: Shapes, guesses: bool = True
    ) -> Recipe:
        attempt = Attempt(name, keys, DATA["when_asked"])
        attempt.guesses_by_stem = guesses
        learnt = in_child(lambda: attempt.learn(self.library, self.path, offered))
        shapes = {name: tuple(it) for name, it in learnt["shapes"].items()}
        recipe = {"architecture": name, "keys": learnt["keys"], "tensors": recipes.folded(shapes)}
        gains = DATA["hints"].get(name, {}).get("gains")
        return recipe | ({"gains": gains} if gains else {})

    def checked(self, name: str, recipe: Recipe, is_known: bool) -> dict[str, Any]:
        """A crash is the guess's fault, unless real models or other builds are known to have it."""
        try:
            recipes.write(recipe, self.path)
            traits = in_child(lambda: self.library.describe(self.path, decodes=True))
        except Crashed:
            if not is_known:
                raise
            traits = in_child(lambda: self.library.describe(self.path, decodes=False))
        shapes = recipes.unfolded(recipe["tensors"])
        if traits["memory"] == "hybrid" and not any(RECURRENT.search(it) for it in shapes):
            raise Refused("this hybrid got no recurrent layer")
        attending = sorted(int(it[1]) for it in map(recipes.MIXES_TOKENS.fullmatch, shapes) if it)
        traits["has_experts"] = any("_exps" in it for it in shapes)
        return {"recipe": recipe, "attending_layers": attending, **traits}


def variation(name: str) -> dict[str, Any]:
    known: dict[str, dict[str, Any]] = DATA["variations"]
    if name not in known:
        raise Refused(f"there is no variation `{name}`; there are: {', '.join(known)}")
    return known[name]
