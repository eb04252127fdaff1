import torch

from pacsai.training.graft import graft

COVID, CONTROL = [1.0, 1.0, 0.0], [0.0, 0.0, 1.0]


def batch_of(*truths):
    """Pairs of flat pictures, each as bright as its place in the batch. The first has an outlined infection."""
    count = len(truths)
    opaque = torch.zeros(count, 28, 28)
    opaque[0, 16:22, 4:10] = 1
    batch = {
        "input": torch.arange(float(count)).view(-1, 1, 1, 1).repeat(1, 1, 112, 112),
        "lungs": torch.ones(count, 28, 28),
        "opaque": opaque,
        "truth": torch.tensor(truths),
    }
    return {name: tensor.repeat_interleave(2, dim=0) for name, tensor in batch.items()}


def test_a_grafts_label_follows_the_infection():
    batch, seen = batch_of(COVID, COVID, CONTROL), set()
    for seed in range(12):
        torch.manual_seed(seed)
        grafted = graft(batch, 1)
        for name, tensor in grafted.items():
            assert torch.equal(tensor[0], tensor[1]) and torch.equal(tensor[2:], batch[name][2:])
        picture, diseased = grafted["input"][0, 0], bool(grafted["opaque"].any())
        assert grafted["truth"][0].tolist() == (COVID if diseased else CONTROL)
        assert (picture[66:86, 18:38] == (0 if diseased else 2)).all()
        assert (picture[:50] == (2 if diseased else 0)).all()
        seen.add(diseased)
    assert seen == {True, False}


def test_nothing_is_grafted_without_a_control():
    batch = batch_of(COVID, COVID)
    torch.testing.assert_close(graft(batch, 1), batch)
