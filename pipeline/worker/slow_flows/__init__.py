"""An organisation that needs more than a batch can give it falls behind, and the others go on without it.

Its messages stay in Kafka. The partition's checkpoint says where they begin, so their order is kept, and a
crash loses neither them nor their place. They are read again and stored in portions, between batches.
"""
