-- Renews the leases of active tasks, as asynq's ZADD does. Unlike that, it works when Redis is out of memory.
--
-- args.leases  each has an id, and its end in Unix seconds
--
-- Reply: 0
for _, lease in ipairs(args.leases) do
  redis.call('ZADD', asynq .. 'lease', 'XX', lease.endsAt, lease.id)
end
return 0
