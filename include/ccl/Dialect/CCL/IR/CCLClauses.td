//===- CCLClauses.td - The parts of collectives ---------------------------===//
//
// An op is a list of clauses. Each clause brings its arguments, its syntax, and
// the code that moves it to and from a CollectiveParams.
//
//===----------------------------------------------------------------------===//

#ifndef CCL_DIALECT_CCL_IR_CCLCLAUSES_TD
#define CCL_DIALECT_CCL_IR_CCLCLAUSES_TD

include "ccl/Dialect/CCL/IR/CCLBase.td"

class CCL_Clause<dag args, string syntax, string reader, string writer,
                 bit operands = false> {
  dag arguments = args;
  bit hasOperands = operands;
  string format = syntax;
  // Statements that fill in `params`.
  string read = reader;
  // The builder's arguments, from `params`.
  string write = writer;
}

def CCL_ReductionClause : CCL_Clause<(ins CCL_Reduction:$reduction), "$reduction",
    "params.reduction = getReduction();",
    "ReductionAttr::get(builder.getContext(), params.reduction)">;

class CCL_MemberClause<string keyword> : CCL_Clause<
    (ins OptionalAttr<I64Attr>:$static_member, Optional<Index>:$dynamic_member),
    "`" # keyword # "` custom<Member>($static_member, $dynamic_member)",
    "params.staticRoot = getStaticMemberAttr(); params.dynamicRoot = getDynamicMember();",
    "params.staticRoot, params.dynamicRoot", true>;
def CCL_RootClause : CCL_MemberClause<"root">;

def CCL_AxisClause : CCL_Clause<(ins I64Attr:$axis), "`axis` $axis",
    "params.axis = getAxis();", "builder.getI64IntegerAttr(params.axis)">;

def CCL_SplitConcatClause : CCL_Clause<(ins I64Attr:$split, I64Attr:$concat),
    "`split` $split `concat` $concat",
    "params.axis = getSplit(); params.concat = getConcat();",
    "builder.getI64IntegerAttr(params.axis), builder.getI64IntegerAttr(params.concat)">;

def CCL_UnevenClause : CCL_Clause<(ins UnitAttr:$uneven), "(`uneven` $uneven^)?",
    "params.uneven = getUneven();", "getUnitAttrIf(builder, params.uneven)">;

defvar CCL_IndexList = AnyTypeOf<[1DTensorOf<[Index]>, MemRefRankOf<[Index], [1]>]>;

def CCL_SizesClause : CCL_Clause<(ins Optional<CCL_IndexList>:$sizes),
    "(`sizes` custom<Sizes>($sizes, type($sizes))^)?",
    "params.sizes = getSizes();", "params.sizes", true>;

def CCL_UnevenOrSizesClause : CCL_Clause<
    !con(CCL_UnevenClause.arguments, CCL_SizesClause.arguments),
    "`` custom<UnevenAndSizes>($uneven, $sizes, type($sizes))",
    !strconcat(CCL_UnevenClause.read, CCL_SizesClause.read),
    !strconcat(CCL_UnevenClause.write, ", ", CCL_SizesClause.write), true>;

// What the senders hold along the axis, where legalization has learnt it.
def CCL_ExtentsClause : CCL_Clause<(ins Optional<CCL_IndexList>:$extents),
    "(`extents` `(` $extents^ `:` type($extents) `)`)?",
    "params.extents = getExtents();", "params.extents", true>;

def CCL_PermutationClause : CCL_Clause<
    (ins OptionalAttr<DenseI64ArrayAttr>:$pairs, OptionalAttr<I64Attr>:$shift,
         UnitAttr:$wrap),
    "custom<Permutation>($pairs, $shift, $wrap)",
    "params.pairs = getPairsAttr(); params.shift = getShiftAttr(); params.wrap = getWrap();",
    "params.pairs, params.shift, getUnitAttrIf(builder, params.wrap)">;

// Set once a message with the dynamic sizes goes ahead of a send or a receive.
def CCL_SizedClause : CCL_Clause<(ins UnitAttr:$sized), "",
    "params.sized = getSized();", "getUnitAttrIf(builder, params.sized)">;

// `structure` describes the trees that the operands were flattened from.
def CCL_CommonClause : CCL_Clause<
    (ins OptionalAttr<CCL_GroupsAttr>:$groups, UnitAttr:$pinned,
         OptionalAttr<StrAttr>:$structure),
    "(`groups` custom<Groups>($groups)^)? attr-dict",
    [{params.groups = getGroupsAttr(); params.pinned = getPinned();
      params.structure = getStructureAttr();}],
    "params.groups, getUnitAttrIf(builder, params.pinned), params.structure">;

#endif // CCL_DIALECT_CCL_IR_CCLCLAUSES_TD
