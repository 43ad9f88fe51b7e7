-- Renews a slot's lease. A slot that lapsed or was lost is put back, even past
-- the limit, because its holder is still at work. A renewal that arrives late shortens no lease.
--
-- KEYS[1]  the slots
-- ARGV[1]  holder: the slot's name
-- ARGV[2]  leaseEnd: in µs on the shared clock
-- ARGV[3]  keepFor: how long to keep the key, in ms
--
-- Reply: 1 if the slot had to be put back, else 0
local holder, leaseEnd, keepFor = ARGV[1], ARGV[2], ARGV[3]
local lapsed = redis.call('ZADD', KEYS[1], 'GT', leaseEnd, holder)
redis.call('PEXPIRE', KEYS[1], keepFor)
return lapsed
