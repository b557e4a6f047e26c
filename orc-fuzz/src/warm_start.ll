; Something of each kind that a plan must tell apart.
$pair = comdat any
@count = internal global i32 0
@table = internal constant [1 x ptr] [ptr @small]
@labels = internal constant [1 x ptr] [ptr blockaddress(@jump, %there)]
@llvm.global_ctors = appending global [1 x { i32, ptr, ptr }] [{ i32, ptr, ptr } { i32 1, ptr @up, ptr null }]
@other = alias void (), ptr @second
declare i32 @atexit(ptr)

define internal void @up() { call i32 @atexit(ptr @small)  ret void }
define internal void @small() { store i32 1, ptr @count  ret void }
define linkonce_odr void @pair() comdat { call void @mate()  ret void }
define linkonce_odr void @mate() comdat($pair) { ret void }
define void @first() noinline { call void @small()  call void @pair()  ret void }
define void @second() noinline { call void @first()  call void @far()  ret void }
define weak void @far() noinline { store ptr @table, ptr @count  call void @far()  ret void }
define void @novel() { call void @other()  call void @small()  call void @jump(ptr @labels)  ret void }
define void @jump(ptr %from) {
  %to = load ptr, ptr @labels
  indirectbr ptr %to, [label %there]
there:
  ret void
}
