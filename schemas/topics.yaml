# Each topic is named <namespace>.<name>; the namespace is `tidemark` unless TIDEMARK_NAMESPACE says otherwise.
# `tidemark migrate` creates the ones that are missing, and never alters one that exists.
# A new topic gets min(3, brokers) replicas. Its min.insync.replicas is 2 with three replicas, and otherwise 1.

messages:
  producers: [devices, the HTTP gateway, tidemark import, workers when they forward]
  consumers: [workers]
  key: org/device
  value: avro/device_message.v1.avsc in single-object encoding, or an envelope of forwarded messages
  config:
    message.timestamp.type: LogAppendTime
    cleanup.policy: delete
    retention.ms: 604800000 # 7 days: how long workers may be away
    max.message.bytes: 2097152

dead-letters:
  producers: [workers]
  consumers: [tidemark dead-letters]
  key: none
  value: the refused message's bytes; headers give its position and the reasons
  partitions: 1
  config:
    message.timestamp.type: LogAppendTime
    cleanup.policy: delete
    retention.ms: 1209600000 # 14 days
    max.message.bytes: 2097152

control:
  producers: [workers, the API, the command line]
  consumers: [workers, the API, the command line]
  key: none
  value: one event of pipeline/control/events.py, as JSON
  partitions: 1 # One partition gives every process the same order.
  config:
    message.timestamp.type: LogAppendTime
    cleanup.policy: delete
    retention.ms: -1
    max.message.bytes: 2097152
    flush.messages: 1 # An offset that was read must never be given to another event, even after a power cut.
