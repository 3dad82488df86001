"""A server caches each response under its request's id, which never repeats; no optimizer runs."""

import random

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
random.seed(0)


class Server:
    def __init__(self):
        self.encoder = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 256)).eval()
        self.responses = {}

    @torch.inference_mode()
    def handle(self, request_id, payload):
        if request_id not in self.responses:
            vectors = nn.functional.normalize(self.encoder(payload), dim=-1)  # allocates
            self.responses[request_id] = vectors  # retains
        return self.responses[request_id]


server = Server()
served = 0

for number in range(300):
    served += len(server.handle(f"request-{number}", torch.randn(random.randint(8, 24), 32)))

print("vectors served", served)
