"""For the benchmarks: publishes each line of its input as star-bbpd does, and prints the rate."""

import sys
import time

import pika

if __name__ == "__main__":
    url, key = sys.argv[1:]
    bodies = sys.stdin.buffer.read().splitlines()
    properties = pika.BasicProperties(content_type="application/json", delivery_mode=2)
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        started = time.perf_counter()
        for body in bodies:
            channel.basic_publish("documents", key, body, properties, mandatory=True)
        print(len(bodies) / (time.perf_counter() - started))
