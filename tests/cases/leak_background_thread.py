"""A logging thread draws a heat map for each step and keeps them all in one of its locals."""

import queue
import threading

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)


def draw_heat_maps(inbox):
    rendered = []
    while (features := inbox.get()) is not None:
        heat_map = features @ features.T  # allocates
        rendered.append(heat_map)  # retains
        inbox.task_done()
    print("heat maps", len(rendered))


model = nn.Linear(64, 32)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
to_logger = queue.Queue()
logger = threading.Thread(target=draw_heat_maps, args=(to_logger,))
logger.start()

for _ in range(30):
    outputs = model(torch.randn(160, 64))
    to_logger.put(outputs.detach())
    optimizer.zero_grad()
    outputs.square().mean().backward()
    to_logger.join()
    optimizer.step()

to_logger.put(None)
logger.join()
