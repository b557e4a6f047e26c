-- Visits each part of the interpreter and of its library.
local function fibonacci(n) return n < 2 and n or fibonacci(n - 1) + fibonacci(n - 2) end
print(_VERSION, fibonacci(24), 7 // 2, 7 / 2, 2 ^ 10, -7 % 3, 5 ~ 3, 1 << 62)

-- The C maths library.
print(("%.6f %.6f %.6f %.1f"):format(math.sin(1), math.exp(2), math.log(10, 2), math.fmod(7.5, 2)))

local words = {}
for word in ("the quick brown fox jumps over the lazy dog"):gmatch("%a+") do words[#words + 1] = word end
table.sort(words, function(a, b) return #a < #b or (#a == #b and a < b) end)
print((table.concat(words, " "):gsub("^%l", string.upper)))
print(utf8.char(955, 8594), utf8.len("žluťoučký"), string.unpack("<i4d", string.pack("<i4d", -5, 0.25)))

-- Errors and yields leave C frames by longjmp.
print(pcall(error, "raised", 0))
local squares = coroutine.wrap(function()
  for i = 1, 3 do pcall(coroutine.yield, i * i) end
end)
print(squares(), squares(), squares())

local vector = {}
vector.__add = function(a, b) return setmetatable({ a[1] + b[1] }, vector) end
vector.__tostring = function(v) return "<" .. v[1] .. ">" end
print(setmetatable({ 1 }, vector) + setmetatable({ 2 }, vector))

local collected = 0
for _ = 1, 10000 do setmetatable({}, { __gc = function() collected = collected + 1 end }) end
collectgarbage()
print(collected)

print(load(string.dump(load("return 6 * ...")), "dumped", "b")(7))
io.write(os.date("!%Y-%m-%d", 86400 * 365), " ", debug.getinfo(1, "S").what, "\n")
