-- Lets a script go on when Redis is out of memory, since only finishing tasks frees any. Redis refuses
-- a script no write once it has made one, and always allows a DEL. Scripts that add tasks leave this out.
--
-- args.needsMemory  to be refused all the same
if args.needsMemory then
  redis.call('SET', KEYS[3], '', 'XX')
else
  redis.pcall('DEL', KEYS[3]) -- a replica refuses it, and can still be read
end

