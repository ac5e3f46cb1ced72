"""What a test watches, and breaks, inside a rank.

A job's `fault` is [moment, update, action]: at that moment, when that many updates are done, one
rank does the action, which is "KILL", a signal for the whole job ("TERM"), a signal for itself
alone ("own TERM"), or one of those in `_act`.
"""

import json
import multiprocessing
import os
import resource
import signal

import torch

from lfmmi.evaluation.passes.runner import Evaluation
from lfmmi.runs import train as run
from lfmmi.training.callbacks import checkpoints
from lfmmi.training.module import SpeechModule


def install(job, rank):
    notes, state = job["notes"], {}

    def at(moment):
        module = state["module"]
        if job["fault"][:2] == [moment, module.global_step] and rank == job["faulty_rank"]:
            action, job["fault"] = job["fault"][2], []
            _act(action, module)

    def started(module, stage):
        if stage != "fit":
            return
        state["module"] = module
        if job["gradients"]:  # An output layer that starts at zero would pass no gradient back.
            for parameter in module.model.parameters():
                torch.nn.init.normal_(parameter, std=0.3)

    def stepping(module, batch, _index):
        note = {"epoch": module.current_epoch, "update": module.global_step, "ids": batch.ids}
        if not batch.filler:
            with open(f"{notes}/batches{rank}", "a") as file:
                print(json.dumps(note), file=file)
        at("step")

    def updating(module, optimizer, *_, **__):
        if job["gradients"] and module.global_step == 0:
            found = {name: p.grad.clone() for name, p in module.model.named_parameters()}
            torch.save([found, _plain_gradient(module)], f"{notes}/gradients{rank}")

    def writing(checkpoint, path):
        def half(contents, file):
            whole(contents, file)
            file.flush()
            if "optimizer_states" in contents and job["fault"][:2] == ["save", step]:
                file.truncate(file.tell() // 2)
                at("save")

        step, torch.save = checkpoint["global_step"], half
        try:
            write(checkpoint, path)
        finally:
            torch.save = whole

    write, whole = checkpoints.write_checkpoint, torch.save
    checkpoints.write_checkpoint = writing
    _before(SpeechModule, "setup", started)
    _before(SpeechModule, "training_step", stepping)
    _before(SpeechModule, "configure_gradient_clipping", updating)
    _before(SpeechModule, "validation_step", lambda *_: at("validation"))
    _before(SpeechModule, "on_train_epoch_end", lambda *_: at("epoch end"))
    _before(run, "combine", lambda *_: at("combine"))
    _before(Evaluation, "run", lambda *_: state and at("test"))


def _before(owner, name, probe):
    original = getattr(owner, name)

    def watched(*args, **kwargs):
        probe(*args, *kwargs.values())
        return original(*args, **kwargs)

    setattr(owner, name, watched)


def _plain_gradient(module):
    """Of the mean loss a frame over the whole training set, with no help from the trainer."""
    loader = module.trainer.datamodule.split_dataloader("train", rank=0, world_size=1)
    names, parameters = zip(*module.model.named_parameters(), strict=True)
    with torch.enable_grad():
        objectives = [module.model(batch) for batch in loader]
        frames = sum(each.num_frames[each.valid].sum() for each in objectives)
        loss = sum(each.loss for each in objectives) / frames
        return dict(zip(names, torch.autograd.grad(loss, parameters), strict=True))


def _act(action, module):
    if action == "fill the disk":
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
    elif action == "overflow":
        first = next(module.model.encoder.children())
        hook = first.register_forward_hook(lambda *call: hook.remove() or call[2] * torch.inf)
    elif action == "kill a worker":
        multiprocessing.active_children()[0].kill()
    elif action == "crash":
        module.model.forward = lambda batch: 1 / 0
    elif action.startswith("own "):
        os.kill(os.getpid(), signal.Signals["SIG" + action[4:]])
    else:
        os.killpg(os.getpgid(0), signal.Signals["SIG" + action])
